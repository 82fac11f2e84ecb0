/* Control.Devices. It loads the driver, but opens no GPU. */
#ifndef API_DEVICES_H
#define API_DEVICES_H

#include "daemon/api/api.h"

void devices_on_request(void *owner, struct rpc_incoming *call, const void *message);

#endif
