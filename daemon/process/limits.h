/* What the process asks of the kernel before it serves anyone. */
#pragma once

/* Before any thread starts. */
void limits_prepare(void);
