package drive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

// MaxSmartctlOutput is the most that is read of one report.
const MaxSmartctlOutput = 1 << 20

// Smartctl is one way to call smartctl 7.0 or later.
type Smartctl struct {
	Path, Type, Device string
}

// exitStandby is what smartctl is told to exit with for a drive in standby. As
// a bit mask it would mean both a bad command line and a failed open.
const exitStandby = 3

// Run asks for one report. smartctl reads the log directory before any log, and
// does not know every model that freezes on that, so it is first asked for the model.
func (s Smartctl) Run(ctx context.Context, timeout time.Duration) (*fact.Report, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("smartctl gave no answer within %s", timeout))
	defer cancel()
	identity, err := s.output(ctx)
	if err != nil {
		return nil, err
	}
	// Only the directory tells whether the drive has statistics.
	logs := "--firmwarebug=nologdir"
	// The identity has no health data, so an error comes with it. The next run repeats any real one.
	if named, _ := DecodeSmartctl(identity); named != nil && named.Model != "" && !mayFreezeOnLogDirectory(named.Model) {
		logs = "--log=devstat"
	}
	text, err := s.output(ctx, "--health", "--attributes", "--log=error", "--log=selftest", logs)
	if err != nil {
		return nil, err
	}
	report, err := DecodeSmartctl(text)
	if err != nil {
		return nil, err
	}
	return report, nil
}

// output runs smartctl once. The exit status is a bit mask that is not zero for
// most drives with a past, so the output decides.
func (s Smartctl) output(ctx context.Context, questions ...string) ([]byte, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	command := exec.CommandContext(ctx, s.Path, slices.Concat([]string{"--json=c", "--info"}, questions,
		[]string{fmt.Sprintf("--nocheck=standby,%d", exitStandby), "--device=" + s.Type, s.Device})...)
	output := cappedOutput{full: cancel}
	command.Stdout, command.WaitDelay = &output, time.Second
	err := command.Run()
	var exit *exec.ExitError
	switch {
	case output.overflowed:
		return nil, errTooLarge
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err != nil && !errors.As(err, &exit):
		return nil, fmt.Errorf("cannot run smartctl; add it to the image, or set health.smartctl.path: %w", err)
	case exit != nil && exit.ExitCode() == exitStandby:
		return nil, fact.ErrStandby
	default:
		return output.text.Bytes(), nil
	}
}

var errTooLarge = fmt.Errorf("the report is over the limit of %d bytes; it should be the output of smartctl --json for one drive", MaxSmartctlOutput)

type cappedOutput struct {
	text       bytes.Buffer
	overflowed bool
	full       func()
}

func (c *cappedOutput) Write(p []byte) (int, error) {
	if c.text.Len()+len(p) > MaxSmartctlOutput {
		c.overflowed = true
		c.full()
		return 0, errTooLarge
	}
	return c.text.Write(p)
}
