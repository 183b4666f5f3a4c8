package window

import "slices"

// schedule decides whose turn it is. It is a pure state machine: no locks, no
// goroutines, no clock.
//
// Of the entries with one ordering key, only the oldest can be ready. It stays
// ahead of the others through any number of retries, until it is removed. Ready
// entries get the turn, the right to be offered to the handler, one at a time
// and in the order in which they became ready.
type schedule[E comparable] struct {
	byKey map[string][]E
	ready []E
	// offered means that next has returned ready[0], which has the turn.
	offered bool
}

// add puts e behind the other entries of its key. With the empty key, it waits for none.
func (s *schedule[E]) add(key string, e E) {
	if key != "" {
		if s.byKey == nil {
			s.byKey = map[string][]E{}
		}
		s.byKey[key] = append(s.byKey[key], e)
		if len(s.byKey[key]) > 1 {
			return
		}
	}
	s.ready = append(s.ready, e)
}

// next gives the turn, if it is free, to the entry that has been ready longest.
func (s *schedule[E]) next() (e E, ok bool) {
	if s.offered || len(s.ready) == 0 {
		return e, false
	}
	s.offered = true
	return s.ready[0], true
}

// taken frees the turn: the entry that had it is now with the handler.
func (s *schedule[E]) taken() {
	s.ready = cut(s.ready, 0)
	s.offered = false
}

// retry makes an entry that was taken ready again.
func (s *schedule[E]) retry(e E) {
	s.ready = append(s.ready, e)
}

// remove forgets e, whatever its state, and readies the next entry of its key.
func (s *schedule[E]) remove(key string, e E) {
	if i := slices.Index(s.ready, e); i >= 0 {
		s.ready = cut(s.ready, i)
		s.offered = s.offered && i > 0
	}
	sameKey := s.byKey[key]
	i := slices.Index(sameKey, e)
	if i < 0 {
		return
	}
	if sameKey = cut(sameKey, i); len(sameKey) == 0 {
		delete(s.byKey, key)
		return
	}
	s.byKey[key] = sameKey
	if i == 0 {
		s.ready = append(s.ready, sameKey[0])
	}
}

// cut removes list[i], in constant time for the usual case of the first.
func cut[E any](list []E, i int) []E {
	if i > 0 {
		return slices.Delete(list, i, i+1)
	}
	clear(list[:1])
	return list[1:]
}
