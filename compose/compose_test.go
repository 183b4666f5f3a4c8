package compose_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

type container struct {
	Profiles    []string
	Image       string
	Ports       []string
	Command     []string
	Environment map[string]string
	Healthcheck struct{ Test []string }
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func containers(t *testing.T) map[string]container {
	t.Helper()
	var file struct{ Services map[string]container }
	require.NoError(t, yaml.Unmarshal([]byte(read(t, "compose.yaml")), &file))
	return file.Services
}

const scripts = "../scripts/services.d/"

func TestEveryServerIsPinnedCheckedAndOnLoopback(t *testing.T) {
	all := containers(t)
	files, err := filepath.Glob(scripts + "*.sh")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		name := strings.TrimSuffix(filepath.Base(file), ".sh")
		assert.Contains(t, all[name].Profiles, name)
	}
	for name, c := range all {
		assert.Regexp(t, `:v?\d+\.\d+`, c.Image, name)
		assert.NotEmpty(t, c.Healthcheck.Test, name)
		for _, port := range c.Ports {
			assert.Regexp(t, `^127\.0\.0\.1:\d+:\d+$`, port, name)
		}
	}
}

func TestBrokersAdvertiseAPublishedAddress(t *testing.T) {
	all := containers(t)
	kafka := strings.TrimPrefix(all["kafka"].Environment["KAFKA_ADVERTISED_LISTENERS"], "PLAINTEXT://")
	assert.Contains(t, all["kafka"].Ports, kafka+":9092")
	conf := settings(read(t, "rocketmq-broker.conf"))
	assert.Contains(t, all["rocketmq"].Ports, conf["brokerip1"]+":"+conf["listenport"]+":"+conf["listenport"])
}

func TestVersionsMatchTheScripts(t *testing.T) {
	const conda = `(?m)^VERSION=[a-z-]+=\D*([\d.]+)`
	all := containers(t)
	for name, source := range map[string]struct{ file, pattern string }{
		"postgres":         {"postgres.sh", conda},
		"mysql":            {"mysql.sh", conda},
		"redis":            {"redis.sh", conda},
		"rabbitmq":         {"rabbitmq.sh", conda},
		"kafka":            {"kafka.pom.xml", `<kafka.version>(.+)</`},
		"rocketmq":         {"rocketmq.pom.xml", `<rocketmq.version>(.+)</`},
		"rocketmq-namesrv": {"rocketmq.pom.xml", `<rocketmq.version>(.+)</`},
	} {
		version := regexp.MustCompile(source.pattern).FindStringSubmatch(read(t, scripts+source.file))
		require.NotNil(t, version, name)
		assert.Regexp(t, ":"+regexp.QuoteMeta(version[1])+`(\.|$)`, all[name].Image)
	}
}

func TestSettingsMatchTheScripts(t *testing.T) {
	all := containers(t)
	flags := func(name string) string { return strings.Join(all[name].Command, "\n") }
	variables := func(name string) string {
		var lines []string
		for key, value := range all[name].Environment {
			lines = append(lines, strings.TrimPrefix(key, strings.ToUpper(name)+"_")+"="+value)
		}
		return strings.Join(lines, "\n")
	}
	for name, server := range map[string]struct {
		compose string
		// free matches what may differ: addresses, paths, the listeners that only
		// tests use, and economies for a small machine.
		free string
	}{
		"postgres": {flags("postgres"), `listen_addresses|port|unix_socket_directories|dynamic_shared_memory_type`},
		"mysql":    {flags("mysql"), `datadir|tmpdir|bind_address|port|socket`},
		"mariadb":  {flags("mariadb"), `basedir|datadir|tmpdir|init_file|bind_address|port|socket`},
		"redis":    {strings.Join(all["redis"].Command[1:], " "), `bind|port|dir`},
		"rabbitmq": {variables("rabbitmq"), `listeners_.*`},
		"kafka": {variables("kafka"), `log_dirs|controller_quorum_.*|(advertised_)?listeners|listener_.*|sasl_.*|ssl_.*|` +
			`.*_threads|log_.*_(bytes|size)`},
		"rocketmq": {read(t, "rocketmq-broker.conf"), `namesrvaddr|bindaddress|brokerip[12]|listenport|.*thread.*`},
	} {
		var script string
		for _, block := range regexp.MustCompile(`(?s)<<CONF\n(.*?)\nCONF\n`).FindAllStringSubmatch(read(t, scripts+name+".sh"), -1) {
			script += block[1] + "\n"
		}
		require.NotEmpty(t, settings(script), name)
		assert.Empty(t, differences(script, server.compose, server.free), "%s: compose/ and scripts/services.d disagree", name)
	}
}

func TestDifferencesAreFound(t *testing.T) {
	assert.Equal(t, []string{"changed", "extra", "missing"},
		differences("a.b = 1\nchanged=1\nmissing=1\nport=1", "--A_B=1\nchanged=2\nextra=1\nport=2", "port"))
}

var settingLine = regexp.MustCompile(`(?m)^(?:--|loose-)?([A-Za-z][\w.-]*)(?: *= *| )(.+)$`)

// settings reads name=value lines, and spells each server's names one way.
func settings(text string) map[string]string {
	found := map[string]string{}
	for _, m := range settingLine.FindAllStringSubmatch(text, -1) {
		found[strings.NewReplacer(".", "_", "-", "_").Replace(strings.ToLower(m[1]))] = m[2]
	}
	return found
}

func differences(script, compose, free string) []string {
	a, b := settings(script), settings(compose)
	mayDiffer := regexp.MustCompile("^(" + free + ")$")
	var names []string
	for _, side := range []map[string]string{a, b} {
		for name := range side {
			if a[name] != b[name] && !mayDiffer.MatchString(name) {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
