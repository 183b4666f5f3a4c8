package dialect

import "fmt"

// Chunk is the records that one step of pruning removes.
type Chunk struct {
	Table, DeadLetters string
	// Archive is the table that gets a copy of them, or empty.
	Archive string
	// Before is the time by which they were made, in Unix milliseconds.
	Before int64
	Limit  int
}

// Unlettered is the condition that a row of Table has no dead letter, whose
// replay would be applied again without it. It is a scalar subquery because a
// planner may turn NOT EXISTS into a join that reads either table whole.
func (c Chunk) Unlettered() string {
	return fmt.Sprintf("(SELECT 1 FROM %s d WHERE d.biz_id = %[2]s.biz_id AND d.consumer = %[2]s.consumer "+
		"AND d.biz_type = %[2]s.biz_type AND d.execute_time = %[2]s.execute_time LIMIT 1) IS NULL", c.DeadLetters, c.Table)
}
