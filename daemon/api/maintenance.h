/* The methods for a host's maintenance: Cordon, Uncordon, Drain and Upgrade. */
#pragma once

#include "daemon/api/api.h"
#include "proto/control.pb-c.h"

api_method maintenance_on_cordon, maintenance_on_uncordon, maintenance_on_drain,
    maintenance_on_upgrade;

/* The daemon's state, and the groups and ranks that keep it in service. */
void maintenance_fill_status(const struct context *context, Colld__V1__StatusReply *reply);
/* The drain is over. Answers the requests that wait for that, and returns whether there were any.
 */
bool maintenance_report_drained(struct api *api);
