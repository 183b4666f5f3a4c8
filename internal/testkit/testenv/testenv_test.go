package testenv_test

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

// verdict records how a test would have been ended.
type verdict struct {
	testing.TB

	first string
}

func (v *verdict) Skipf(format string, args ...any)  { v.end("skip: "+format, args) }
func (v *verdict) Fatalf(format string, args ...any) { v.end("fail: "+format, args) }

func (v *verdict) end(format string, args []any) {
	if v.first == "" {
		v.first = fmt.Sprintf(format, args...)
	}
}

func TestAMissingServerSkipsExceptInCI(t *testing.T) {
	t.Setenv("ONCEMILL_TEST_REDIS_URL", "")
	for ci, want := range map[string]string{"": "skip", "true": "fail"} {
		t.Setenv("CI", ci)
		v := &verdict{TB: t}
		testenv.URL(v, testenv.Redis)
		assert.Contains(t, v.first, want+": ONCEMILL_TEST_REDIS_URL is not set")
	}
}

func TestName(t *testing.T) {
	assert.Regexp(t, `^orders_[a-z0-9]{12}$`, testenv.Name("orders"))
	assert.NotEqual(t, testenv.Name("orders"), testenv.Name("orders")) //nolint:testifylint // Two calls must differ.
}

func TestPrivateServersAreApartAndKeepTheirData(t *testing.T) {
	one, two := testenv.Private(t, testenv.Redis), testenv.Reserve(t, testenv.Redis)
	two.Configure("databases 3")
	two.Start()
	assert.NotEqual(t, one.URL(), two.URL())
	assert.Equal(t, "databases\n3\n", two.Ctl("config", "get", "databases"))

	one.Ctl("set", "tea", "2")
	assert.Equal(t, "0\n", two.Ctl("exists", "tea"))
	command := one.RestartCommand()
	for _, restart := range []func(){
		func() { one.Stop(); one.Start() },
		one.Restart,
		func() { require.NoError(t, exec.Command(command[0], command[1:]...).Run()) },
	} {
		one.Ctl("config", "set", "maxclients", "77")
		restart()
		assert.NotContains(t, one.Ctl("config", "get", "maxclients"), "77", "it is the same process")
		assert.Equal(t, "2\n", one.Ctl("get", "tea"))
	}
}
