# UCX links, if its headers are installed. The library itself is loaded at run time.

ifneq ($(call has_header,ucp/api/ucp.h),)
PROJECT_CPPFLAGS += -DCOLLD_UCX
endif
