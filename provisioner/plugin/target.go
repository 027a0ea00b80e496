package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/cluster"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// Target is the volume that an argument names. PV is nil for a retired one.
type Target struct {
	Volume
	PV *corev1.PersistentVolume
}

// HasUID ties a script to the PV that it looked at. An empty uid matches any PV.
func (t Target) HasUID(uid types.UID) error {
	if uid != "" && uid != t.UID {
		return fmt.Errorf("%s has the UID %s and not %s, so it is another PV of the same name; nothing was changed", t.Name, t.UID, uid)
	}
	return nil
}

// Find takes a PV's name, pv/NAME, or NODE/ID for a retired volume. A bare name
// that both a PV and a retired volume have had is refused: they are different
// disks, and only one of them is to be pulled.
func (p *Plugin) Find(ctx context.Context, ref string) (Target, error) {
	kind, name, qualified := strings.Cut(ref, "/")
	switch {
	case kind == "" || qualified && name == "":
		return Target{}, fmt.Errorf("%q names no volume; give a PV's name, or NODE/ID for a retired volume", ref)
	case !qualified:
		return p.findByName(ctx, ref)
	case slices.Contains([]string{"pv", "persistentvolume", "persistentvolumes"}, kind):
		return p.findPV(ctx, name)
	}
	retired, err := p.retiredOn(ctx, kind)
	if err != nil {
		return Target{}, err
	}
	if i := slices.IndexFunc(retired, func(v Volume) bool { return v.Retired.ID == name }); i >= 0 {
		return Target{Volume: retired[i]}, nil
	}
	return Target{}, p.notFound(ref)
}

// ErrNoVolume is what Find gives for a name that no volume has.
var ErrNoVolume = errors.New("there is no volume")

func (p *Plugin) notFound(ref string) error {
	return fmt.Errorf("%w %s; see what there is with: %s", ErrNoVolume, ref, p.Shell.Plugin("list"))
}

func (p *Plugin) findPV(ctx context.Context, name string) (Target, error) {
	pv, err := p.API.PV(ctx, name)
	switch {
	case apierrors.IsNotFound(err):
		return Target{}, p.notFound(name)
	case err != nil:
		return Target{}, fmt.Errorf("cannot read the PV %s: %w", name, err)
	case marks.NodeOf(pv) == "":
		return Target{}, fmt.Errorf("no diskwarden agent manages the PV %s: it is not a local volume with the label %s", name, marks.LabelNode)
	default:
		return p.TargetOf(ctx, pv), nil
	}
}

func (p *Plugin) findByName(ctx context.Context, name string) (Target, error) {
	var found []Target
	live, liveErr := p.findPV(ctx, name)
	if liveErr == nil {
		found = append(found, live)
	} else if !errors.Is(liveErr, ErrNoVolume) {
		return Target{}, liveErr
	}
	// A name is derived from the node's, so a namesake can only be on the same one.
	retired, err := p.retiredOn(ctx, live.Node)
	if err != nil && !kube.Denied(err) {
		return Target{}, fmt.Errorf("cannot read the retired volumes from the Nodes: %w", err)
	}
	for _, v := range retired {
		if v.Name == name && v.UID != live.UID {
			found = append(found, Target{Volume: v})
		}
	}
	switch len(found) {
	case 0:
		return Target{}, liveErr
	case 1:
		return found[0], nil
	}
	choices := make([]string, len(found))
	for i, t := range found {
		choices[i] = t.Ref() + " (retired)"
		if t.PV != nil {
			choices[i] = fmt.Sprintf("pv/%s (%s)", t.Name, t.State)
		}
	}
	return Target{}, fmt.Errorf("more than one volume has had the name %s; say which: %s", name, strings.Join(choices, " or "))
}

func (p *Plugin) errRetired(v Volume) error {
	return fmt.Errorf("%s is retired and has no PV; to take it back: %s", v.Name, p.Shell.Plugin("unretire", v.Ref()))
}

// maxConflicts bounds the retries on an object that someone keeps writing.
const maxConflicts = 10

// annotate writes to the PV that was read, or to a later version of it in
// which change finds nothing that matters.
func (p *Plugin) annotate(ctx context.Context, read *corev1.PersistentVolume, edit cluster.Edit, change func(was, now *corev1.PersistentVolume) string) (*corev1.PersistentVolume, error) {
	for pv, attempt := read, 0; ; attempt++ {
		written := pv
		err := p.send(edit.DryRun, func() (err error) {
			written, err = p.API.AnnotatePV(ctx, pv, edit)
			return err
		})
		if err == nil {
			return written, nil
		}
		if apierrors.IsConflict(err) && attempt < maxConflicts {
			pv, err = p.API.PV(ctx, read.Name)
		}
		var what string
		switch {
		case apierrors.IsNotFound(err):
			what = "it is gone"
		case err != nil:
			return nil, fmt.Errorf("cannot write %s on %s: %w", edit.Key, read.Name, err)
		default:
			what = change(read, pv)
		}
		if what != "" {
			return nil, fmt.Errorf("%s is no longer as it was shown: %s. Nothing was written; look again with: %s", read.Name, what, p.Shell.Plugin("describe", read.Name))
		}
	}
}

// replaced is the check for a write that can be undone: it only has to be the same PV.
func replaced(was, now *corev1.PersistentVolume) string {
	if was.UID != now.UID {
		return volume.Change(was, now)
	}
	return ""
}
