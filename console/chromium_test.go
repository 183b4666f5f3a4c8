package console_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/proto"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
)

// startChromium starts the installed browser, which can reach only 127.0.0.1.
func startChromium(t *testing.T) *rod.Browser {
	t.Helper()
	if _, err := exec.LookPath("chromium"); err != nil {
		const missing = "chromium is not on the PATH"
		require.NotEqual(t, "true", os.Getenv("CI"), missing)
		t.Skip(missing)
	}
	// Not t.TempDir, which fails the test if a child process is still writing to it.
	profile, err := os.MkdirTemp("", "chromium")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(profile) })
	args := []string{
		"--headless", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run", "--user-data-dir=" + profile, "--remote-debugging-port=0",
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic", "--disable-extensions",
		"--disable-features=BackForwardCache", // so that Back loads a page again, as it does after a few minutes
		"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it refuses to start as root otherwise
	}
	ctx, stop := context.WithCancel(context.Background())
	t.Cleanup(stop)
	cmd := exec.CommandContext(ctx, "chromium", append(args, "about:blank")...)
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, 10*time.Second
	var output strings.Builder
	cmd.Stderr = &output
	require.NoError(t, cmd.Start())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = cmd.Wait()
	}()
	t.Cleanup(func() {
		stop()
		<-ended
	})

	var portAndPath []string
	testdb.Await(t, "Chromium listens", func() bool {
		select {
		case <-ended:
			t.Fatalf("Chromium ended: %s", &output)
		default:
		}
		text, _ := os.ReadFile(filepath.Join(profile, "DevToolsActivePort"))
		portAndPath = strings.Fields(string(text))
		return len(portAndPath) == 2
	})
	browser := rod.New().Context(ctx).ControlURL("ws://127.0.0.1:" + portAndPath[0] + portAndPath[1]).NoDefaultDevice()
	require.NoError(t, browser.Connect())
	return browser
}

// tab is a page whose Must methods fail the test.
type tab struct {
	*rod.Page
	t *testing.T
}

func newTab(t *testing.T, browser *rod.Browser, url string) tab {
	t.Helper()
	page, err := browser.Page(proto.TargetCreateTarget{})
	require.NoError(t, err)
	t.Cleanup(func() { _ = page.Close() })
	p := tab{page.Timeout(4 * time.Minute).WithPanic(func(v any) { t.Fatal(v) }), t}
	p.MustSetViewport(1200, 700, 1, false)
	p.visit(url)
	return p
}

// loading runs an action that leads to another page, and waits for that page.
func (p tab) loading(action func()) {
	loaded := p.WaitEvent(&proto.PageLoadEventFired{})
	action()
	loaded()
}

func (p tab) visit(url string) { p.loading(func() { p.MustNavigate(url) }) }

// click follows the link or presses the button whose text matches.
func (p tab) click(text string) {
	p.loading(func() { p.MustElementR("a, button", text).MustClick() })
}

func (p tab) search(bizID string) {
	p.MustElement("[role=search] input").MustSelectAllText().MustInput(bizID)
	p.click("^Trace$")
}

func (p tab) texts(selector string) []string {
	var texts []string
	for _, text := range p.MustEval(`s => [...document.querySelectorAll(s)].map(e => e.textContent)`, selector).Arr() {
		texts = append(texts, text.Str())
	}
	return texts
}

// shoot saves a screenshot, which go test -artifacts keeps.
func (p tab) shoot(name string) {
	require.NoError(p.t, os.WriteFile(filepath.Join(p.t.ArtifactDir(), name+".png"), p.MustScreenshot(), 0o600))
}
