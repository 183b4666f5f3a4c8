package engine

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
)

// The cases are the rows of the table in failure.go, and then the retries.
func TestFindingsAreClassified(t *testing.T) {
	const token = 7
	failed, down := errors.New("the handler failed"), errors.New("connection refused")
	ended := errors.Join(broken(errCalledEnd), oncemill.ErrUnavailable) // a partial commit must hide the second
	for name, c := range map[string]struct {
		found                        findings
		conflict, unavailable, again bool
		want                         Outcome
	}{
		"the record committed":     {found: findings{err: ended, recordCommitted: true}, conflict: true, want: CommittedEarly},
		"a leak":                   {found: findings{err: ended, leaked: true}, want: Leaked},
		"a leak and no probe":      {found: findings{err: ended, leaked: true, probeErr: down}, want: CommittedEarly},
		"broken in a shutdown":     {found: findings{err: ended, shuttingDown: true, probeErr: down}, want: CommittedEarly},
		"a shutdown":               {found: findings{err: failed, shuttingDown: true, probeErr: down}, conflict: true, want: Failed},
		"no probe":                 {found: findings{err: failed, probeErr: down}, want: Unverified, unavailable: true},
		"an outage":                {found: findings{err: down, outage: true}, want: Failed, unavailable: true},
		"the handler's error":      {found: findings{err: failed}, want: Failed},
		"a deadlock":               {found: findings{err: failed}, conflict: true, want: Failed, again: true},
		"a lost connection":        {found: findings{err: down, outage: true, disconnected: true}, want: Failed, unavailable: true, again: true},
		"another store's own leak": {found: findings{err: fmt.Errorf("once: %w", partial(Leaked, failed))}, want: Leaked},
	} {
		t.Run(name, func(t *testing.T) {
			result, again := c.found.classify(token, c.conflict)
			require.Equal(t, c.want, result.Outcome)
			require.Equal(t, c.again, again)
			require.ErrorContains(t, result.Err, c.found.err.Error())
			require.Equal(t, c.unavailable, errors.Is(result.Err, oncemill.ErrUnavailable))
			require.Equal(t, c.want.Partial(), oncemill.IsPermanent(result.Err))
			require.Equal(t, c.want == Unverified, result.Token == token)
		})
	}
}

func TestABuildForVersion1StillRecognisesAnEarlyCommit(t *testing.T) {
	result := Result{Outcome: Committed, Records: []Outcome{Applied, CommittedEarly}}
	require.NoError(t, result.For(0).Err)
	require.ErrorContains(t, result.For(1).Err, "in the handler committed its record")
}
