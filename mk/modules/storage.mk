MODULES += thread sqlite postgres
sqlite_LIBS = -lsqlite3
