package cleaner

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/diskwarden/diskwarden/cleaner/internal/tree"
	"github.com/diskwarden/diskwarden/cleaner/medium"
	"github.com/diskwarden/diskwarden/discovery"
)

// Depth is how much of a device an Inspection reads.
type Depth int

// The depths.
const (
	// Sample reads both ends, the places of known signatures and a spread of
	// pages: under 4 MiB whatever the size. It is evidence, not proof.
	Sample Depth = iota
	// Whole reads every byte.
	Whole
)

// Content is what an Inspection saw.
type Content struct {
	Clean bool
	// Found completes "the volume holds ...".
	Found string
}

// Inspection looks for data, and writes nothing. A device is clean if it reads as
// zeros, and a filesystem if it holds at most lost+found and doors, all empty. Where it
// reads a whole device, it keeps to a bandwidth cap and tells of its progress. Limiter
// and Progress may be nil.
type Inspection struct {
	Depth    Depth
	Limiter  *Limiter
	Progress func(Progress)
	// Earlier is the device's last wipe, if that took no account of the layers
	// below it. Zeros do not count where that wipe cannot be trusted.
	Earlier Report
	// Encrypted says that the volume reads as noise, but for the places of labels,
	// which each new key zeroes. Only a Sample can then find it clean.
	Encrypted bool
}

// Run inspects the volume.
func (i Inspection) Run(ctx context.Context, v *discovery.Opened) (Content, error) {
	if err := context.Cause(ctx); err != nil {
		return Content{}, err
	}
	var found string
	var err error
	if v.Volume().Identity.IsFilesystem() {
		found, err = tree.Leftover(v.Fd())
	} else {
		found, err = i.device(ctx, v.Fd())
	}
	if err != nil {
		return Content{}, fmt.Errorf("cannot inspect %s: %w", discovery.Printable(v.Volume().Path), err)
	}
	return i.weigh(v.Volume(), found), nil
}

// weigh turns what was found into a Content. Zeros do not count after an earlier wipe
// that the stack makes untrustworthy, and data on EBS gets a hint that it may be
// noise.
func (i Inspection) weigh(v discovery.Volume, found string) Content {
	if found == "" {
		if why := distrust(v, i.Earlier); why != "" {
			found = "that an earlier release's wipe may have left the data on the media, as " + why
		}
	} else if strings.HasPrefix(found, "data at byte") && slices.ContainsFunc(v.Stack, isEBS) {
		found += ", which may be the noise that a new EBS volume can read as"
	}
	return Content{Clean: found == "", Found: found}
}

func isEBS(d *discovery.BlockDevice) bool { return d.Disk.Model == "Amazon Elastic Block Store" }

func (i Inspection) device(ctx context.Context, fd int) (string, error) {
	const samples = 64 // under a second of seeking on a hard disk
	m, err := medium.OfDevice(fd)
	if err != nil {
		return "", err
	}
	sample := m.Labels()
	if !i.Encrypted {
		sample = m.Union(sample, m.Spread(rand.Text(), samples))
	}
	err = m.Expect(ctx, sample.All(), medium.Pattern{})
	if err == nil && i.Depth != Sample && i.Encrypted {
		return "noise, which cannot be told from data", nil
	}
	if err == nil && i.Depth != Sample {
		err = i.metered(m).Expect(ctx, m.Whole().All(), medium.Pattern{})
	}
	mismatch, ok := errors.AsType[*medium.MismatchError](err)
	if !ok {
		return "", err
	}
	if name := m.Signature(ctx); name != "" {
		return name, nil
	}
	return mismatch.Error(), nil
}

func (i Inspection) metered(m medium.Medium) medium.Medium {
	var mu sync.Mutex
	progress := Progress{Step: StepVerifying, Total: m.Size}
	m.Admit, m.Bulk = i.Limiter.Wait, true
	if i.Progress != nil {
		m.Done = func(bytes int64) {
			mu.Lock()
			defer mu.Unlock()
			progress.Done += bytes
			i.Progress(progress)
		}
	}
	return m
}
