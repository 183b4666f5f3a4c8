package sqlite

// Quote avoids double quotes, in which SQLite reads an unknown column as a string.
func (impl) Quote(name string) string { return "`" + name + "`" }

func (impl) Placeholders(query string) string { return query }

// ForUpdate is empty: a writer locks the whole database.
func (impl) ForUpdate() string { return "" }
