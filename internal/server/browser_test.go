package server

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	devtools "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"

	"ingest/internal/testkit"
)

// patience is only reached by a test that fails.
const patience = time.Minute

// browser is a tab of headless Chromium. Any exception, and anything that the policy blocks, fails its test.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func newBrowser(t *testing.T, url string) *browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testkit.Program(t, "chromium", "chromium-browser", "google-chrome")), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	for flag := range strings.FieldsSeq("disable-gpu disable-quic no-first-run disable-background-networking " +
		"disable-component-update disable-sync hide-scrollbars") {
		options = append(options, chromedp.Flag(flag, true))
	}
	allocator, release := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(allocator)
	messages, done := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(done)
		for message, err := range messages {
			if err != nil {
				return
			}
			if message.Type == chromedp.ConsoleException || message.Source == "security" {
				t.Errorf("the page reported: %s (%s:%d)", message.Text, message.URL, message.Line+1)
			}
		}
	}()
	t.Cleanup(func() {
		closeTab()
		release()
		<-done
	})
	b := &browser{t, ctx}
	b.do(chromedp.EmulateViewport(1280, 800), chromedp.Navigate(url))
	return b
}

func act[T any](b *browser, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	if err != nil {
		text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("location.hash + ' shows:\\n' + document.body.innerText"))
		b.t.Fatalf("%v\n%s", err, text)
	}
	return result
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	act(b, chromedp.Steps(steps...))
}

// until waits for a condition. It polls from outside, since the page's policy forbids building a function from text.
func (b *browser) until(condition string) {
	b.t.Helper()
	b.do(chromedp.Func(func(ctx context.Context, tab *chromedp.Target) error {
		for ; ; time.Sleep(50 * time.Millisecond) {
			met, err := chromedp.Evaluate[bool]("!document.querySelector('main[aria-busy]') && Boolean("+condition+")")(ctx, tab)
			if err != nil {
				return fmt.Errorf("waiting for %s: %w", condition, err)
			}
			if met {
				return nil
			}
		}
	}))
}

func quoted(text string) string { return string(must(json.Marshal(text))) }

func (b *browser) open(address string, texts ...string) {
	b.t.Helper()
	// Unlike a navigation, this marks the page busy before it returns, so the last page cannot pass for the next.
	act(b, chromedp.Evaluate[bool]("history.pushState(null, '', "+quoted("#/"+address)+"), dispatchEvent(new Event('hashchange'))"))
	b.sees(texts...)
}

func (b *browser) sees(texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.until("document.body.innerText.includes(" + quoted(text) + ")")
	}
}

// click presses, with the mouse, the last link or button whose text starts so.
func (b *browser) click(text string) {
	b.t.Helper()
	find := "[...document.querySelectorAll('a, button, summary')].findLast((e) => e.checkVisibility() && e.innerText.startsWith(" +
		quoted(text) + "))"
	b.until(find)
	at := act(b, chromedp.Evaluate[[]float64](`{ const e = `+find+`; e.scrollIntoView({block: 'center'});
		const r = e.getBoundingClientRect(); [r.x + r.width / 2, r.y + r.height / 2] }`))
	b.do(chromedp.MouseClickXY(at[0], at[1]))
}

// enter types over the text of the last field of a name.
func (b *browser) enter(name, text string) {
	b.t.Helper()
	field := "[...document.querySelectorAll('[name=" + name + "], #" + name + "')].at(-1)"
	b.until(field)
	act(b, chromedp.Evaluate[bool](field+".focus(), "+field+".select(), true"))
	b.do(chromedp.KeyEvent(text))
}

// download presses a button, and returns the file of a name that this saves.
func (b *browser) download(button, name string) (content []byte) {
	b.t.Helper()
	dir := b.t.TempDir()
	must(chromedp.CallBrowser(b.ctx, devtools.SetDownloadBehavior, devtools.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: dir}))
	b.click(button)
	for deadline := time.Now().Add(patience); len(content) == 0 && time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		content, _ = os.ReadFile(filepath.Join(dir, name))
	}
	return content
}

// shoot checks that the page fits its window, and saves a picture if INGEST_SCREENSHOTS names a folder.
func (b *browser) shoot(name string) {
	b.t.Helper()
	if act(b, chromedp.Evaluate[bool]("document.documentElement.scrollWidth > innerWidth")) {
		b.t.Errorf("%s is wider than the window", name)
	}
	if dir := os.Getenv("INGEST_SCREENSHOTS"); dir != "" {
		if err := os.WriteFile(filepath.Join(dir, name+".png"), act(b, chromedp.CaptureScreenshot()), 0o666); err != nil {
			b.t.Fatal(err)
		}
	}
}
