/* Where in the user's program a call is made. */
#pragma once

#include <string>
#include <vector>

namespace colld
{

/* Before any call: code in a file whose path has one of these in it is not the user's. */
void skip_sites_in(std::vector<std::string> parts);

/* "train.py:212", for this thread's innermost Python frame that is the user's; null if it has none.
 * Valid until the thread asks again. It needs no GIL. */
const char *current_site();

} // namespace colld
