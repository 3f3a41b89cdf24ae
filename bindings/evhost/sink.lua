---Restores a heap whose first item has moved back in the order. A sorted list is a heap.
---@generic T
---@param heap T[]
---@param is_before fun(a: T, b: T): boolean
return function(heap, is_before)
  local item, at, child = heap[1], 1, 2
  while heap[child] do
    child = heap[child + 1] and is_before(heap[child + 1], heap[child]) and child + 1 or child
    if not is_before(heap[child], item) then
      break
    end
    heap[at], at, child = heap[child], child, 2 * child
  end
  heap[at] = item
end
