# CUDA in libcolld, which loads the driver at run time and links nothing of it.

ifdef CUDA_TOOLKIT
LIBRARY += $(call objects,$(filter-out %/absent.c,$(wildcard client/cuda/*.c)))
else
LIBRARY += $(call objects,client/cuda/absent.c)
TIDY_SKIP += $(filter-out %/absent.c,$(wildcard client/cuda/*.c))
endif
