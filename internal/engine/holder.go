package engine

// Holder keeps an engine inside the public store.Store, which embeds it. Its
// method is private, so users cannot reach the engine, and this module's packages can.
type Holder struct{ engine *Engine }

func (h *Holder) holder() *Holder { return h }

// Store is a *store.Store, which this package cannot import.
type Store interface{ holder() *Holder }

// Of returns the engine of a store that is not nil.
func Of(st Store) *Engine { return st.holder().engine }

// Into puts e into a new store, and returns that.
func Into[S Store](st S, e *Engine) S {
	st.holder().engine = e
	return st
}
