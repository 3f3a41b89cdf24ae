MODULES += schedule account
schedule_CORE = $(wildcard bindings/core/cron/*.c)
