package consumers

import (
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"sync"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
)

// fromFiles is the path that Go gives a main package that is named by its files, as in "go run main.go".
const fromFiles = "command-line-arguments"

var defaultService = sync.OnceValue(func() string {
	path := fromFiles
	if info, ok := debug.ReadBuildInfo(); ok && info.Path != "" {
		path = info.Path
	}
	executable, _ := os.Executable()
	return serviceOf(path, executable)
})

// serviceOf falls back on the executable's name if the main package has no path.
func serviceOf(mainPath, executable string) string {
	if mainPath == fromFiles {
		name := strings.TrimSuffix(filepath.Base(executable), ".exe")
		return fromFiles + "/" + name[:min(len(name), oncemill.MaxConsumerBytes/2)]
	}
	return mainPath[max(len(mainPath)-oncemill.MaxConsumerBytes, 0):]
}

func isFromFiles(service string) bool { return strings.HasPrefix(service, fromFiles) }

func isTest(service string) bool { return strings.HasSuffix(service, ".test") }

// executableChecksum tells one build from another. If the file cannot be read it is
// unknownBuild, which is not taken to be the same as any.
var executableChecksum = sync.OnceValue(func() int64 {
	path, err := os.Executable()
	if err != nil {
		return unknownBuild
	}
	file, err := os.Open(path)
	if err != nil {
		return unknownBuild
	}
	defer file.Close()
	sum := crc32.NewIEEE()
	size, err := io.Copy(sum, file)
	if err != nil {
		return unknownBuild
	}
	return size<<32 | int64(sum.Sum32())
})

const unknownBuild = -1

func sameBuild(a, b int64) bool { return a == b && a != unknownBuild }

// running counts the handlers that run under each name of each store in this process, across
// all its guards. It holds only members that will be closed, so it keeps no store alive.
var running = runningNames{count: map[storeName]int{}}

type storeName struct {
	store *engine.Engine
	name  string
}

type runningNames struct {
	mu    sync.Mutex
	count map[storeName]int
}

func (r *runningNames) add(e *engine.Engine, name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.count[storeName{e, name}]++
}

// remove returns how many handlers still run under the name.
func (r *runningNames) remove(e *engine.Engine, name string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := storeName{e, name}
	if r.count[key]--; r.count[key] <= 0 {
		delete(r.count, key)
	}
	return r.count[key]
}

func (r *runningNames) has(e *engine.Engine, name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.count[storeName{e, name}] > 0
}
