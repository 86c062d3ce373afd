-- KEYS: the queue's

resume()
save_state()
