MODULES += thread statefile sqlite postgres
sqlite_LIBS = -lsqlite3
