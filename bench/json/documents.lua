-- The documents of the JSON rows, as text. Each peer reads the same bytes.
local documents = {}

local function list(count, make)
  local items = {}
  for index = 1, count do
    items[index] = make(index)
  end
  return "[" .. table.concat(items, ",") .. "]"
end

function documents.payload()
  return '{"order":48213,"address":"ada@example.org","total":19.99,"gift":false}'
end

function documents.records()
  return list(100, function(id)
    local record = '{"id":%d,"name":"user %d","score":%d.5,"tags":["a","b"],"ok":true}'
    return record:format(id, id, id)
  end)
end

-- Integers, prices and coordinates. lua-cjson writes no more than 14 digits.
function documents.numbers()
  return list(10000, function(index)
    local formats = { "%.0f", "%.2f", "%.9f" }
    return formats[index % 3 + 1]:format(index * 7919 % 100003 / 7)
  end)
end

-- Paragraphs with quotes and line breaks, a quarter of them not in ASCII.
function documents.strings()
  local english = 'The nightly export wrote 1,204 rows to \\"orders.csv\\" and then stopped.\\n'
  local mixed =
    "Выгрузка заказов завершена. 注文の書き出しが完了しました。Déjà terminé.\\n"
  return list(40, function(index)
    return '"' .. (index % 4 == 0 and mixed or english):rep(20 + index) .. '"'
  end)
end

return documents
