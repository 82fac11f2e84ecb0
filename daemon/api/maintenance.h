/* The methods that take a host out of service: Cordon, Uncordon and Drain. */
#pragma once

#include "daemon/api/api.h"
#include "proto/control.pb-c.h"

api_method maintenance_on_cordon, maintenance_on_uncordon, maintenance_on_drain;

/* The daemon's state, and the groups and ranks that keep it in service. */
void maintenance_fill_status(const struct context *context, Colld__V1__StatusReply *reply);
/* The drain is over. Answers the requests that wait for that, and returns whether there were any.
 */
bool maintenance_report_drained(struct api *api);
