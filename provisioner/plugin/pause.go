package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/render"
)

// Scope is the Nodes and StorageClasses that a pause is put on, or taken off.
type Scope struct {
	Nodes, Classes []string
	// All is every class that has a PV of diskwarden's, or for Resume every pause.
	All bool
}

func covers(objects []kube.Pausable, v Volume) bool {
	return slices.Contains(objects, kube.Node(v.Node)) || slices.Contains(objects, kube.Class(v.Class))
}

func covered(volumes []Volume, by []kube.Pausable, also func(Volume) bool) []Volume {
	return slices.DeleteFunc(slices.Clone(volumes), func(v Volume) bool { return !also(v) || !covers(by, v) })
}

func (s Scope) named() (objects []kube.Pausable, err error) {
	for _, name := range s.Nodes {
		objects = append(objects, kube.Node(name))
	}
	for _, name := range s.Classes {
		objects = append(objects, kube.Class(name))
	}
	if s.All == (len(objects) > 0) {
		return nil, errors.New("say where: give --node or --class, or else --all")
	}
	return objects, nil
}

// Pause stops every wipe and removal in the scope, and with wait lasts until
// each agent has said that its wipes stand still. With no reason, an earlier one stays.
func (p *Plugin) Pause(ctx context.Context, s Scope, reason string, dryRun, wait bool) error {
	objects, err := s.named()
	if err == nil && s.All {
		objects, err = p.classesInUse(ctx)
	}
	if err != nil {
		return err
	}
	var paused []kube.Pausable
	var errs []error
	for _, o := range objects {
		earlier := p.API.Pause(ctx, o)
		err := earlier.Err
		if err == nil {
			err = p.API.SetPause(ctx, o, new(cmp.Or(reason, earlier.Reason, "no reason given")), dryRun)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("the %s is NOT paused: %w", o, err))
			continue
		}
		paused = append(paused, o)
		p.Console.Say(fmt.Sprintf("%s paused%s.", o, Consent{DryRun: dryRun}.Suffix()))
	}
	if wait && !dryRun && len(paused) > 0 {
		errs = append(errs, p.awaitStandstill(ctx, paused))
	}
	return errors.Join(errs...)
}

func (p *Plugin) classesInUse(ctx context.Context) (classes []kube.Pausable, err error) {
	volumes, err := p.Volumes(ctx, Filter{})
	for _, v := range volumes {
		if class := kube.Class(v.Class); v.Retired == nil && !slices.Contains(classes, class) {
			classes = append(classes, class)
		}
	}
	if err == nil && len(classes) == 0 {
		err = errors.New("no class has a PV of diskwarden's; give --node or --class")
	}
	return classes, err
}

func (p *Plugin) awaitStandstill(ctx context.Context, paused []kube.Pausable) error {
	var running []Volume
	err := p.Poll(ctx, ErrNoAnswer, func() (bool, error) {
		volumes, err := p.Volumes(ctx, Filter{Selector: marks.LabelState + "=" + string(marks.StateWiping)})
		running = covered(volumes, paused, func(v Volume) bool { return v.Paused == "" })
		return len(running) == 0, err
	})
	if errors.Is(err, ErrNoAnswer) {
		var errs []error
		for _, v := range running {
			errs = append(errs, fmt.Errorf("%s may still be being wiped: %w", v.Name, p.NoAnswer(v.Node)))
		}
		return errors.Join(errs...)
	}
	if err == nil {
		p.Console.Say("No wipe is running there.")
	}
	return err
}

// Resume takes pauses off. It first shows the volumes that have waited for them,
// and at a terminal it asks. A script is not asked, since all of it was ordered before.
func (p *Plugin) Resume(ctx context.Context, s Scope, consent Consent) error {
	named, err := s.named()
	if err != nil {
		return err
	}
	pauses, err := p.pauses(ctx)
	if err != nil {
		return err
	}
	var errs []error
	for _, o := range named {
		if slices.Contains(pauses, o) {
			continue
		}
		switch pause := p.API.Pause(ctx, o); {
		case pause.Err != nil:
			errs = append(errs, fmt.Errorf("cannot read the %s: %w", o, pause.Err))
		case pause.Missing:
			errs = append(errs, fmt.Errorf("cannot read the %s: it is not found", o))
		default:
			p.Console.Say(fmt.Sprintf("%s is not paused.", o))
		}
	}
	chosen := func(o kube.Pausable) bool { return s.All || slices.Contains(named, o) }
	staying := slices.DeleteFunc(slices.Clone(pauses), chosen)
	ending := slices.DeleteFunc(pauses, func(o kube.Pausable) bool { return !chosen(o) })
	if s.All && len(ending) == 0 {
		p.Console.Say("Nothing is paused.")
	}
	if err := p.confirmResume(ctx, consent, ending, staying); err != nil {
		return err
	}
	for _, o := range ending {
		if err := p.API.SetPause(ctx, o, nil, consent.DryRun); err != nil {
			errs = append(errs, fmt.Errorf("the %s is still paused: %w", o, err))
		} else {
			p.Console.Say(fmt.Sprintf("%s resumed%s.", o, consent.Suffix()))
		}
	}
	for _, o := range staying {
		p.Console.Note(discovery.Printable(fmt.Sprintf("The %s is still paused.", o)))
	}
	return errors.Join(errs...)
}

// pauses lists every Node and StorageClass that is paused.
func (p *Plugin) pauses(ctx context.Context) (paused []kube.Pausable, err error) {
	for _, kind := range []kube.Kind{kube.NodeKind, kube.ClassKind} {
		err := p.API.EachPause(ctx, kind, func(pause kube.Pause) {
			if pause.Set {
				paused = append(paused, pause.Of)
			}
		})
		if err != nil {
			return nil, fmt.Errorf("cannot find out which %s is paused: %w", kind, err)
		}
	}
	return paused, nil
}

func (p *Plugin) confirmResume(ctx context.Context, consent Consent, ending, staying []kube.Pausable) error {
	volumes, err := p.Volumes(ctx, Filter{})
	if err != nil {
		return err
	}
	waiting := covered(volumes, ending, func(v Volume) bool {
		return v.Paused != "" && !covers(staying, v)
	})
	if len(waiting) == 0 {
		return nil
	}
	var preview strings.Builder
	if err := render.Table(&preview, waiting, false, true); err != nil {
		return err
	}
	consent.Yes = consent.Yes || !p.Console.interactive()
	return p.Console.Confirm(ctx, consent, preview.String()+"\nThese volumes have waited for the pause to end, and will be wiped or removed once any delay has passed. Rescue any that you need first.")
}
