// Package configfile reads settings from oncemill's YAML file and from the
// environment. It yields text; the owner of each section gives that meaning.
//
// A setting's name is its path below the section, joined by underscores, and
// its variable is ONCEMILL_, the section and that name, in upper case.
//
// No error quotes a value, because any value may be a password.
package configfile

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
)

// Section is a top-level key of the file.
type Section string

// The sections.
const (
	Broker   Section = "broker"
	Database Section = "database"
	SentLog  Section = "sent_log"
	// Brokers and Routes are read by [LoadBrokers] and [LoadRoutes].
	Brokers Section = "brokers"
	Routes  Section = "routes"
	// App is the application's own, and is read by [DecodeApp].
	App Section = "app"
)

const maxFileBytes = 1 << 20

// Setting is one value, and where it was found.
type Setting struct {
	Name, Value string
	// Origin is a file and line, or a variable's name.
	Origin string
}

// Load returns a section's settings, in rising precedence: those of the file at
// path, if path is not empty, then those of the environment. An empty variable
// is left out. A key with no value is listed, so that its name can be checked.
func Load(path string, section Section) ([]Setting, error) {
	var settings []Setting
	if path != "" {
		data, err := readFile(path)
		if err != nil {
			return nil, err
		}
		if settings, err = parse(path, data, section); err != nil {
			return nil, err
		}
	}
	return append(settings, fromEnvironment(section)...), nil
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %d bytes", path, maxFileBytes)
	}
	return data, err
}

func fromEnvironment(section Section) []Setting {
	prefix := "ONCEMILL_" + strings.ToUpper(string(section)) + "_"
	values := map[string]string{}
	for _, pair := range os.Environ() {
		variable, value, _ := strings.Cut(pair, "=")
		if name, ours := strings.CutPrefix(variable, prefix); ours && value != "" {
			values[name] = value
		}
	}
	// Kubernetes sets these in every pod if a service has a name such as oncemill-broker.
	if values["SERVICE_HOST"] != "" {
		maps.DeleteFunc(values, func(name, _ string) bool {
			return name == "PORT" || strings.HasPrefix(name, "PORT_") || strings.HasPrefix(name, "SERVICE_")
		})
	}
	var settings []Setting
	for _, name := range slices.Sorted(maps.Keys(values)) {
		settings = append(settings, Setting{Name: strings.ToLower(name), Value: values[name], Origin: prefix + name})
	}
	return settings
}
