-- Whole numbers too large for Lua's floats, such as money. They are kept as text, and added in two parts.

local LOW = 1e15

local function parts(text)
  return tonumber(text:sub(1, -16)) or 0, tonumber(text:sub(-15))
end

-- Returns a + b, or a - b if `sign` is -1, and never less than zero. Only `b` may have a minus sign.
local function add(a, b, sign)
  if b:sub(1, 1) == "-" then
    b, sign = b:sub(2), -(sign or 1)
  end
  local a_high, a_low = parts(a or "0")
  local b_high, b_low = parts(b)
  local high, low = a_high + b_high * (sign or 1), a_low + b_low * (sign or 1)
  if low >= LOW then
    high, low = high + 1, low - LOW
  elseif low < 0 then
    high, low = high - 1, low + LOW
  end
  if high < 0 then
    return "0"
  end
  return high == 0 and string.format("%.0f", low) or string.format("%.0f%015.0f", high, low)
end

local function exceeds(a, b)
  return add(a, b, -1) ~= "0"
end
