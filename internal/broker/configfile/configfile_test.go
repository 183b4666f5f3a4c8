package configfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLoadListsOneSectionWithTheEnvironmentLast(t *testing.T) {
	path := filepath.Join(t.TempDir(), "oncemill.yaml")
	require.NoError(t, os.WriteFile(path, []byte("broker:\n  url: memory://\ndatabase:\n  url: sqlite:file.db\n"), 0o600))
	t.Setenv("ONCEMILL_DATABASE_URL", "sqlite:env.db")

	settings, err := Load(path, Database)
	require.NoError(t, err)
	assert.Equal(t, []Setting{
		{Name: "url", Value: "sqlite:file.db", Origin: path + ":4"},
		{Name: "url", Value: "sqlite:env.db", Origin: "ONCEMILL_DATABASE_URL"},
	}, settings)
}

func FuzzParse(f *testing.F) {
	f.Add("broker:\n  url: amqp://host\n  tls: {enabled: true}\n")
	f.Add("x-a: &a {b: *a}\nbroker:\n  <<: *a\n")
	f.Add("broker: [1, {a: b}]\n---\n")
	f.Add("x-a: &a {url: b}\nbrokers:\n  one: *a\n  two-b:\n    <<: *a\n    tls: {enabled: true}\n  three:\n")
	f.Add("routes:\n  Orders.EU-1: one\n  1.10: two\n  \"*\": default\n")
	f.Add("routes: {<<: {a: b}, ~: c, *: d}\n")
	f.Fuzz(func(t *testing.T, text string) {
		check := func(settings []Setting, err error) {
			if err != nil {
				require.True(t, strings.HasPrefix(err.Error(), "f.yaml"), "the error must name the file: %v", err)
			}
			names := map[string]bool{}
			for _, s := range settings {
				require.False(t, names[s.Name], "%q is listed twice", s.Name)
				names[s.Name] = true
			}
		}
		check(parse("f.yaml", []byte(text), Broker))
		check(parseRoutes("f.yaml", []byte(text)))
		brokers, err := parseBrokers("f.yaml", []byte(text))
		check(nil, err)
		for _, b := range brokers {
			require.True(t, isBrokerName(b.Name))
			require.Same(t, b, named(brokers, b.Name), "two brokers share their variables")
			check(b.Settings, nil)
		}
	})
}

// Whatever characters surround an unquoted password, no error repeats it.
func FuzzPassword(f *testing.F) {
	const secret = "hunter2"
	for _, sigil := range []string{"", "*", "&", "!", "!!", "[", "{", "'", "\"", "@", "%", "|", "? "} {
		f.Add(sigil, "")
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		if strings.ContainsAny(before+after, "\r\n\u0085\u2028\u2029") {
			return
		}
		if _, err := parse("f.yaml", []byte("broker:\n  password: "+before+secret+after+"\n"), Broker); err != nil {
			require.NotContains(t, err.Error(), secret)
		}
		if _, err := parseBrokers("f.yaml", []byte("brokers:\n  one:\n    password: "+before+secret+after+"\n")); err != nil {
			require.NotContains(t, err.Error(), secret)
		}
	})
}
