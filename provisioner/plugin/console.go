package plugin

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"golang.org/x/term"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/diskwarden/diskwarden/discovery"
)

// Console puts results on Out, and questions, progress and warnings on ErrOut.
type Console struct {
	genericiooptions.IOStreams
	mu sync.Mutex
	// bar is the last progress shown; open says that the cursor is still on it.
	bar  string
	open bool
}

func (c *Console) write(w io.Writer, text string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open {
		c.open = false
		_, _ = fmt.Fprintln(c.ErrOut) // a lost line break is no reason to stop
	}
	_, err := io.WriteString(w, text)
	return err
}

// Say gives a result. Like Note, it reports on work that goes on even if nobody is listening.
func (c *Console) Say(line string) { _ = c.write(c.Out, strings.TrimSuffix(line, "\n")+"\n") }

// Note tells of progress.
func (c *Console) Note(line string) { _ = c.write(c.ErrOut, line+"\n") }

// Warn takes text that a disk or a tenant may have chosen.
func (c *Console) Warn(text string) { c.Note("Warning: " + discovery.Printable(text)) }

// Progress redraws one line on a terminal, and adds a line to a log. It is for
// one volume at a time.
func (c *Console) Progress(bar string) {
	switch file, _ := c.ErrOut.(*os.File); {
	case bar == c.bar:
	case isTerminal(file):
		_, _ = fmt.Fprintf(c.ErrOut, "\r%-*s", len(c.bar), bar)
		c.open = true
	default:
		c.Note(bar)
	}
	c.bar = bar
}

func isTerminal(file *os.File) bool { return file != nil && term.IsTerminal(int(file.Fd())) }

// interactive reports whether a person can be asked.
func (c *Console) interactive() bool {
	in, _ := c.In.(*os.File)
	out, _ := c.ErrOut.(*os.File)
	return isTerminal(in) && isTerminal(out)
}

// Consent is how a person agrees to a change that cannot be taken back.
type Consent struct {
	// Yes agrees beforehand.
	Yes bool
	// DryRun asks nothing and stores nothing.
	DryRun bool
}

var (
	errNoTerminal = errors.New("there is no terminal to ask on; nothing was changed. Add --yes to go ahead, or --dry-run")
	errDeclined   = errors.New(`the answer was not "yes"; nothing was changed`)
)

// Confirm shows what is at stake where the question appears, so that a
// redirection cannot separate the two.
func (c *Console) Confirm(ctx context.Context, consent Consent, stake string) error {
	if consent.Yes || consent.DryRun {
		return c.write(c.Out, stake+"\n")
	}
	c.Note(stake)
	if !c.interactive() {
		return errNoTerminal
	}
	if err := c.write(c.ErrOut, `Type "yes" to go ahead: `); err != nil {
		return err
	}
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(c.In).ReadString('\n') // the end of input is a no
		answer <- line
	}()
	select {
	case <-ctx.Done():
		c.Note("")
		return fmt.Errorf("%w; nothing was changed", context.Cause(ctx))
	case line := <-answer:
		if !strings.EqualFold(strings.TrimSpace(line), "yes") {
			return errDeclined
		}
		return nil
	}
}
