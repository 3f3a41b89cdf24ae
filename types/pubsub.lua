---@meta

---@class evhost
local ev = {}

---@class evhost.Subscription
local Subscription = {}

---Waits for the next value.
---@return any value nil once it is closed
function Subscription:recv() end

---@return integer count of the values that it has missed by being full
function Subscription:dropped() end

---Harmless twice.
function Subscription:close() end

---Gives a copy of the value to each subscriber of the topic, in every worker. Not durable.
---@param topic string
---@param value any a boolean, a number, a string, or a table of them
function ev.publish(topic, value) end

---Hears what is published from now on.
---@param topic string
---@param options? { limit: number? } how many values it keeps; 4,096 by default
---@return evhost.Subscription
function ev.subscribe(topic, options) end
