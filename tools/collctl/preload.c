/* `collctl run --nccl`. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "colld.h"
#include "tools/collctl/launch.h"

/* It lies beside the libcolld that this program has loaded, wherever that was installed. */
const char *find_nccl_front(char *path)
{
    Dl_info library;
    char wanted[PATH_MAX];
    const char *name = dladdr((void *)colld_version, &library) ? library.dli_fname : "";
    const char *slash = strrchr(name, '/');
    snprintf(wanted, sizeof(wanted), "%.*scolld/libnccl.so.2", slash ? (int)(slash + 1 - name) : 0,
             name);
    if (!slash || !realpath(wanted, path))
        complain(0, "--nccl needs %s, which only a build with the CUDA Toolkit has", wanted);
    else if (strpbrk(path, " :"))
        complain(0, "--nccl cannot preload %s, as LD_PRELOAD allows no space or colon in a path",
                 path);
    else
        return path;
    return NULL;
}

bool preload_first(const char *library)
{
    const char *others = getenv("LD_PRELOAD");
    char *list;
    if (asprintf(&list, "%s%s%s", library, others ? ":" : "", others ? others : "") < 0)
        return false;
    bool set = setenv("LD_PRELOAD", list, 1) == 0;
    free(list);
    return set;
}
