-- A record is one use of an idempotency key: a header, and then the claim's note or the stored response.
--
-- RUNNING becomes DONE by its owner's answer, or UNKNOWN when abandoned. A RUNNING record whose time has passed counts
-- as UNKNOWN. UNKNOWN still becomes DONE by its owner's late answer. An administrator may remove an UNKNOWN record or a
-- failure, or make an UNKNOWN one DONE.

local FORMAT = 2
local RUNNING, UNKNOWN, DONE = 1, 2, 3
-- The header holds the format, state, whether an administrator gave the answer, status, claimed_at, ends_at (of the
-- run), retention, where a redirect came from, the owner, and the terms. The terms never change: they are the caller,
-- request, identity, steady credentials and redrive that `decisions.py` describes.
local HEADER, HEADER_BYTES = '>BBBHI6I6I6c8c16c64', 111
local TERMS = '>c16c16c16c8'
local NO_DIGEST = string.rep('\0', 8)
local ONCE = 'once' .. string.rep('\0', 12) -- the identity of a claim that came through the key API

local function expires_at(record)
  return record.ends_at + record.retention
end

local function newer_format(value)
  error('a key record has format ' .. string.byte(value) .. ', which a newer Semel wrote')
end

local function decode(value)
  if string.byte(value) ~= FORMAT then newer_format(value) end
  local _, state, resolved, status, claimed_at, ends_at, retention, redirected_from, owner, terms =
    struct.unpack(HEADER, value)
  return {
    state = state, resolved = resolved == 1, status = status, claimed_at = claimed_at, ends_at = ends_at,
    retention = retention, redirected_from = redirected_from, owner = owner, terms = terms,
  }
end

local function encode(record)
  return struct.pack(HEADER, FORMAT, record.state, record.resolved and 1 or 0, record.status, record.claimed_at,
    record.ends_at, record.retention, record.redirected_from, record.owner, record.terms)
end

local function state_of(record)
  return record.state == RUNNING and record.ends_at <= now and UNKNOWN or record.state
end

local function caller_of(record)
  return string.sub(record.terms, 1, 16)
end
