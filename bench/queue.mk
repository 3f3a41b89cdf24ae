# The peers of bench/queue/. STEADY_SECONDS is the length of the steady load, and BEST_CONCURRENCY
# the `concurrency` for draining.
QUEUE_PEERS = graphile-worker@0.17.3 plainjob@0.0.14 better-sqlite3@12.6.2 @dbos-inc/dbos-sdk@5.3.0
BETTER_SQLITE = $(TOOLS)/bench/node_modules/better-sqlite3
SQLITE_ADDON = $(BETTER_SQLITE)/build/Release/better_sqlite3.node

# The addon is compiled against the installed Node.js's headers, so nothing comes from outside npm.
# It waits for the other peers because two installs cannot share a folder.
$(SQLITE_ADDON): | $(NPM_PEERS)
	npm install --silent --ignore-scripts --prefix "$(TOOLS)/bench" $(QUEUE_PEERS)
	npm_config_nodedir="$$(node -p 'path.resolve(process.execPath, "../..")')" \
	  npm run --silent --prefix "$(BETTER_SQLITE)" build-release >/dev/null

bench: $(SQLITE_ADDON)
