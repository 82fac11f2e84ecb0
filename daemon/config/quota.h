/* The parsers of the quotas. Each fills a uint64_t, with UINT64_MAX for "unlimited". */
#ifndef CONFIG_QUOTA_H
#define CONFIG_QUOTA_H

const char *parse_count_quota(void *field, const char *value);
const char *parse_size_quota(void *field, const char *value);
/* Also takes a percentage of this host's memory. */
const char *parse_memory_quota(void *field, const char *value);

#endif
