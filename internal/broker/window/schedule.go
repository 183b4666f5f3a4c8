package window

import "slices"

// schedule decides whose turn it is. It is a pure state machine: no locks, no
// goroutines, no clock.
//
// Entries with one key form a lane, and only the head of a lane can be ready.
// It stays the head through any number of retries, until it is removed. Ready
// entries take the floor, the right to be offered to the handler, one at a
// time and in the order in which they became ready.
type schedule[E comparable] struct {
	lanes map[string][]E
	ready []E
	// offered means that next has returned ready[0], which holds the floor.
	offered bool
}

// add puts e at the back of its lane. The empty key is no lane.
func (s *schedule[E]) add(key string, e E) {
	if key != "" {
		if s.lanes == nil {
			s.lanes = map[string][]E{}
		}
		s.lanes[key] = append(s.lanes[key], e)
		if len(s.lanes[key]) > 1 {
			return
		}
	}
	s.ready = append(s.ready, e)
}

// next gives the floor, if it is free, to the entry that has been ready longest.
func (s *schedule[E]) next() (e E, ok bool) {
	if s.offered || len(s.ready) == 0 {
		return e, false
	}
	s.offered = true
	return s.ready[0], true
}

// taken frees the floor: its holder is now with the handler.
func (s *schedule[E]) taken() {
	s.ready = cut(s.ready, 0)
	s.offered = false
}

// retry makes an entry that was taken ready again.
func (s *schedule[E]) retry(e E) {
	s.ready = append(s.ready, e)
}

// remove forgets e, whatever its state, and readies the next in its lane.
func (s *schedule[E]) remove(key string, e E) {
	if i := slices.Index(s.ready, e); i >= 0 {
		s.ready = cut(s.ready, i)
		s.offered = s.offered && i > 0
	}
	lane := s.lanes[key]
	i := slices.Index(lane, e)
	if i < 0 {
		return
	}
	if lane = cut(lane, i); len(lane) == 0 {
		delete(s.lanes, key)
		return
	}
	s.lanes[key] = lane
	if i == 0 {
		s.ready = append(s.ready, lane[0])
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
