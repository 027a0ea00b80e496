package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/render"
)

// Selection is the volumes that one command acts on.
type Selection struct {
	// Volumes names them. Without any, Filter chooses.
	Volumes []string
	Filter  Filter
}

func (s Selection) filtered() bool {
	f := s.Filter
	return f.Node+f.Class+f.Selector != "" || len(f.Health) > 0 || f.Attention
}

// wholeNode reports whether it is every volume of one node.
func (s Selection) wholeNode() bool {
	rest := s
	rest.Filter.Node = ""
	return s.Filter.Node != "" && !rest.filtered()
}

// entry is one volume on its way through a command.
type entry struct {
	Target
	// stake says what the write will do. It is empty if nothing is to be written.
	stake string
	// err is why the command has failed for this volume.
	err error
}

// batch is the volumes of one command. A failure of one does not stop the others.
type batch struct {
	*Plugin
	entries []*entry
	// leftOut counts those that a filter chose, and that the command is not for.
	leftOut int
}

var errNamesOrFilters = errors.New("name the PVs, or choose them with --node, --class, --health or --selector, but not both")

// choose reads each volume live. Of those that a filter matches, it takes the
// ones that fit. A volume that is named is always taken, so that its refusal is told.
func (p *Plugin) choose(ctx context.Context, s Selection, fits func(Volume) bool) (*batch, error) {
	if s.filtered() == (len(s.Volumes) > 0) {
		return nil, errNamesOrFilters
	}
	if s.filtered() {
		return p.chooseMatching(ctx, s.Filter, fits)
	}
	b := &batch{Plugin: p}
	for _, ref := range s.Volumes {
		t, err := p.Find(ctx, ref)
		if err != nil || !slices.ContainsFunc(b.entries, func(e *entry) bool { return e.UID == t.UID }) {
			b.entries = append(b.entries, &entry{Target: t, err: err})
		}
	}
	return b, nil
}

func (p *Plugin) chooseMatching(ctx context.Context, f Filter, fits func(Volume) bool) (*batch, error) {
	targets, err := p.Matching(ctx, f)
	if err != nil {
		return nil, err
	}
	b := &batch{Plugin: p}
	for _, t := range targets {
		if fits(t.Volume) {
			b.entries = append(b.entries, &entry{Target: t})
		} else {
			b.leftOut++
		}
	}
	switch {
	case len(targets) == 0:
		return nil, errors.New("no PV matches; try the same filters with: " + p.Shell.Plugin("list"))
	case len(b.entries) == 0:
		return nil, fmt.Errorf("this command is for none of the %d volumes that match; try the same filters with: %s", len(targets), p.Shell.Plugin("list"))
	}
	return b, nil
}

// each runs a step for every volume that has not failed, one after the other.
func (b *batch) each(step func(*entry) error) {
	for _, e := range b.entries {
		if e.err == nil {
			e.err = step(e)
		}
	}
}

// together is like each, but runs the steps at once, for steps that wait. If they ran
// in turn, a later watch could begin when the API server has forgotten the versions
// that it needs.
func (b *batch) together(step func(*entry) error) { b.several(len(b.entries), step) }

// several is like each, but runs up to that many steps at once.
func (b *batch) several(atOnce int, step func(*entry) error) {
	var steps errgroup.Group
	steps.SetLimit(atOnce)
	for _, e := range b.entries {
		if e.err == nil {
			steps.Go(func() error {
				e.err = step(e)
				return nil
			})
		}
	}
	_ = steps.Wait() // each entry has its own error
}

// byNode groups the volumes that have not failed.
func (b *batch) byNode() map[string][]*entry {
	groups := map[string][]*entry{}
	for _, e := range b.entries {
		if e.err == nil {
			groups[e.Node] = append(groups[e.Node], e)
		}
	}
	return groups
}

func (b *batch) failures() (errs []error) {
	for _, e := range b.entries {
		if e.err != nil {
			errs = append(errs, e.err)
		}
	}
	return errs
}

// confirm shows every volume that is to be written, and asks once.
func (b *batch) confirm(ctx context.Context, consent Consent) error {
	var volumes []Volume
	var stakes, refusals []string
	names := map[string][]string{}
	for _, e := range b.entries {
		if e.err != nil {
			refusals = append(refusals, "Left as it is: "+e.err.Error())
		} else if e.stake != "" {
			if names[e.stake] == nil {
				stakes = append(stakes, e.stake)
			}
			volumes, names[e.stake] = append(volumes, e.Volume), append(names[e.stake], e.Name)
		}
	}
	switch {
	case len(volumes) == 0:
		return nil
	case len(b.entries) == 1:
		return b.Console.Confirm(ctx, consent, render.Summary(volumes[0])+"\n"+stakes[0])
	}
	var preview strings.Builder
	if err := render.Table(&preview, volumes, false, true); err != nil {
		return err
	}
	for i, stake := range stakes {
		stakes[i] = strings.Join(names[stake], ", ") + ": " + stake
	}
	return b.Console.Confirm(ctx, consent, preview.String()+"\n"+strings.Join(append(stakes, refusals...), "\n"))
}

// finish sums up a command on more than one volume, and gives every failure.
// done is what has become of the others, such as "rescued".
func (b *batch) finish(done string) error {
	errs := b.failures()
	if len(b.entries)+b.leftOut > 1 {
		summary := fmt.Sprintf("%d of %d volumes %s, %d failed.", len(b.entries)-len(errs), len(b.entries), done, len(errs))
		if b.leftOut > 0 {
			summary += fmt.Sprintf(" The filters match %d more, which this command is not for.", b.leftOut)
		}
		b.Console.Say(summary)
	}
	return errors.Join(errs...)
}
