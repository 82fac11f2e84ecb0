# UCX links, if its headers are installed. The library itself is loaded at run time.

ifeq ($(shell $(CC) $(CPPFLAGS) -E -include ucp/api/ucp.h -x c /dev/null >/dev/null 2>&1 && echo found),found)
PROJECT_CPPFLAGS += -DCOLLD_UCX
endif
