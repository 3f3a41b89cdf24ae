local done, bytes = 0, 0
for line in io.lines() do
  done, bytes = done + 1, bytes + #line
end
print(("done=%d bytes=%d"):format(done, bytes))
