/* What ucx.c loads for the other files on UCX. */
#pragma once

#include "daemon/net/ucx.h"

#ifdef COLLD_UCX
#include <ucp/api/ucp.h>
#include <ucs/debug/log_def.h>

// clang-format off
#define UCX_FUNCTIONS(each) \
    each(ucp_init_version) each(ucp_cleanup) each(ucs_status_string) each(ucs_log_push_handler) \
    each(ucp_worker_create) each(ucp_worker_destroy) each(ucp_worker_get_efd) \
    each(ucp_worker_progress) each(ucp_worker_arm) each(ucp_worker_set_am_recv_handler) \
    each(ucp_listener_create) each(ucp_listener_query) \
    each(ucp_listener_destroy) each(ucp_ep_create) each(ucp_ep_close_nbx) \
    each(ucp_am_send_nbx) each(ucp_am_recv_data_nbx) each(ucp_am_data_release) \
    each(ucp_request_check_status) each(ucp_request_free) \
    each(ucp_worker_get_address) each(ucp_worker_release_address) \
    each(ucp_stream_send_nbx) each(ucp_stream_recv_data_nb) each(ucp_stream_data_release)
// clang-format on

#define UCX_FIELD(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */

struct ucx {
    ucp_context_h context;
    UCX_FUNCTIONS(UCX_FIELD)
};
#endif
