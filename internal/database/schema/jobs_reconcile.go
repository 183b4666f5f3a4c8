package schema

import "github.com/oncemill/oncemill/internal/database/dialect"

// The jobs that change something on behalf of reconciling. A check itself only reads.
var (
	Reporting = Job{"storing the result of reconciling", func(l Layout) []need { return []need{{l.Reconciliations(), everything}} }}
	Resending = Job{"sending a message again", func(l Layout) []need { return []need{{l.Outbox(), adds}} }}
	Erasing   = Job{"erasing", func(l Layout) []need {
		changes := []dialect.Right{dialect.Select, dialect.Update}
		return []need{
			{l.Sent(), changes}, {l.DeadLetters(), changes}, {l.DeadLetterParts(), deletes},
			{l.Waiting(), changes}, {l.History(), addsAndChanges}, {l.Outbox(), reads},
		}
	}}
)
