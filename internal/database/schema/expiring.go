package schema

// The tables whose rows expire. Each has a SHA-256 in entry_key as its primary
// key, and an indexed expires_at.

// Responses is the table of stored HTTP responses.
func (l Layout) Responses() string { return l.table("http_response") }

// Tokens is the table of unused one-time tokens.
func (l Layout) Tokens() string { return l.table("one_time_token") }

// Leases is the table of leases and their done marks.
func (l Layout) Leases() string { return l.table("effect_lease") }
