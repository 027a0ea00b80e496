package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/render"
)

// Scope is the Nodes and StorageClasses that a pause is put on, or taken off.
type Scope struct {
	Nodes, Classes []string
	// All is every class that has a PV of diskwarden's, or for Resume every pause.
	All bool
}

// pausable is one Node or StorageClass.
type pausable struct {
	kind kube.Kind
	name string
}

func (o pausable) String() string { return fmt.Sprintf("%s %s", o.kind, o.name) }

func (o pausable) covers(v Volume) bool {
	return o == pausable{kube.NodeKind, v.Node} || o == pausable{kube.ClassKind, v.Class}
}

func covered(volumes []Volume, by []pausable, also func(Volume) bool) []Volume {
	return slices.DeleteFunc(slices.Clone(volumes), func(v Volume) bool {
		return !also(v) || !slices.ContainsFunc(by, func(o pausable) bool { return o.covers(v) })
	})
}

func (s Scope) named() (objects []pausable, err error) {
	for _, name := range s.Nodes {
		objects = append(objects, pausable{kube.NodeKind, name})
	}
	for _, name := range s.Classes {
		objects = append(objects, pausable{kube.ClassKind, name})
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
	var paused []pausable
	var errs []error
	for _, o := range objects {
		annotations, err := p.api.Annotations(ctx, o.kind, o.name)
		if err == nil {
			value := cmp.Or(reason, annotations[marks.AnnPause], "no reason given")
			err = p.api.Annotate(ctx, o.kind, o.name, kube.Edit{Key: marks.AnnPause, Value: &value, DryRun: dryRun})
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("the %s is NOT paused: %w", o, err))
			continue
		}
		paused = append(paused, o)
		p.console.say(fmt.Sprintf("%s paused%s.", o, Consent{DryRun: dryRun}.suffix()))
	}
	if wait && !dryRun && len(paused) > 0 {
		errs = append(errs, p.awaitStandstill(ctx, paused))
	}
	return errors.Join(errs...)
}

func (p *Plugin) classesInUse(ctx context.Context) (classes []pausable, err error) {
	volumes, err := p.Volumes(ctx, Filter{})
	for _, v := range volumes {
		if class := (pausable{kube.ClassKind, v.Class}); v.Retired == nil && !slices.Contains(classes, class) {
			classes = append(classes, class)
		}
	}
	if err == nil && len(classes) == 0 {
		err = errors.New("no class has a PV of diskwarden's; give --node or --class")
	}
	return classes, err
}

func (p *Plugin) awaitStandstill(ctx context.Context, paused []pausable) error {
	var running []Volume
	err := p.poll(ctx, errNoAnswer, func() (bool, error) {
		volumes, err := p.Volumes(ctx, Filter{Selector: marks.LabelState + "=" + string(marks.StateWiping)})
		running = covered(volumes, paused, func(v Volume) bool { return v.Paused == "" })
		return len(running) == 0, err
	})
	if errors.Is(err, errNoAnswer) {
		var errs []error
		for _, v := range running {
			errs = append(errs, fmt.Errorf("%s may still be being wiped: %w", v.Name, p.noAnswer(v.Node)))
		}
		return errors.Join(errs...)
	}
	if err == nil {
		p.console.say("No wipe is running there.")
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
		if _, err := p.api.Annotations(ctx, o.kind, o.name); err != nil {
			errs = append(errs, fmt.Errorf("cannot read the %s: %w", o, err))
		} else {
			p.console.say(fmt.Sprintf("%s is not paused.", o))
		}
	}
	chosen := func(o pausable) bool { return s.All || slices.Contains(named, o) }
	staying := slices.DeleteFunc(slices.Clone(pauses), chosen)
	ending := slices.DeleteFunc(pauses, func(o pausable) bool { return !chosen(o) })
	if s.All && len(ending) == 0 {
		p.console.say("Nothing is paused.")
	}
	if err := p.confirmResume(ctx, consent, ending, staying); err != nil {
		return err
	}
	for _, o := range ending {
		if err := p.api.Annotate(ctx, o.kind, o.name, kube.Edit{Key: marks.AnnPause, DryRun: consent.DryRun}); err != nil {
			errs = append(errs, fmt.Errorf("the %s is still paused: %w", o, err))
		} else {
			p.console.say(fmt.Sprintf("%s resumed%s.", o, consent.suffix()))
		}
	}
	for _, o := range staying {
		p.console.note(discovery.Printable(fmt.Sprintf("The %s is still paused.", o)))
	}
	return errors.Join(errs...)
}

// pauses lists every Node and StorageClass that is paused.
func (p *Plugin) pauses(ctx context.Context) (paused []pausable, err error) {
	for _, kind := range []kube.Kind{kube.NodeKind, kube.ClassKind} {
		err := p.api.EachOf(ctx, kind, func(object *metav1.PartialObjectMetadata) {
			if _, set := object.Annotations[marks.AnnPause]; set {
				paused = append(paused, pausable{kind, object.Name})
			}
		})
		if err != nil {
			return nil, fmt.Errorf("cannot find out which %s is paused: %w", kind, err)
		}
	}
	return paused, nil
}

func (p *Plugin) confirmResume(ctx context.Context, consent Consent, ending, staying []pausable) error {
	volumes, err := p.Volumes(ctx, Filter{})
	if err != nil {
		return err
	}
	waiting := covered(volumes, ending, func(v Volume) bool {
		return v.Paused != "" && !slices.ContainsFunc(staying, func(o pausable) bool { return o.covers(v) })
	})
	if len(waiting) == 0 {
		return nil
	}
	var preview strings.Builder
	if err := render.Table(&preview, waiting, false, true); err != nil {
		return err
	}
	consent.Yes = consent.Yes || !p.console.interactive()
	return p.console.confirm(ctx, consent, preview.String()+"\nThese volumes have waited for the pause to end, and will be wiped or removed once any delay has passed. Rescue any that you need first.")
}
