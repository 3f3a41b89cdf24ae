MODULES += schedule account
schedule_CORE = $(wildcard bindings/core/cron/*.c bindings/core/cron/*.cc)
schedule_LIBS = -lcctz -lstdc++
