package cleaner

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/diskwarden/diskwarden/cleaner/medium"
	"github.com/diskwarden/diskwarden/cleaner/methodlist"
	"github.com/diskwarden/diskwarden/discovery"
)

// ErrNoAnswer is a Lock's fault for a volume whose disk is dead, gone, or no longer holds it.
var ErrNoAnswer = errors.New("its disk does not answer")

// Lock is the encryption of one volume.
type Lock interface {
	// Open opens the volume, under the key that it has now, for erasing.
	Open(context.Context) (*discovery.Opened, error)
	// Destroy closes the volume and destroys its key. It needs no answer from the disk.
	Destroy(context.Context) error
	// Renew maps the volume under a new key, and Commit lets a tenant have that one.
	Renew(context.Context) error
	Commit() error
}

// KeyOrder is an order to wipe a volume by destroying its key.
type KeyOrder struct {
	Volume discovery.Identity
	Lock   Lock
	// Begin is called before anything is destroyed.
	Begin func() error
	// Remains says what its disks may hold that was never under the key. Overwrite
	// has the volume wiped in the ordinary way first, which reaches that too.
	Remains   string
	Overwrite bool
}

const (
	methodDestroyKey = "DestroyKey"
	keyRecipe        = "v1 " + methodDestroyKey
)

// DestroyKey wipes an encrypted volume in a time that does not depend on its
// size. It plants markers under the old key, destroys that, and shows under a
// new key that they no longer read back. A disk that does not answer is erased
// all the same, and the proof says what could not be checked.
func DestroyKey(ctx context.Context, order KeyOrder, plan Plan) (Proof, error) {
	w := &keyWipe{job: &job{plan: plan}, KeyOrder: order, report: Report{Method: methodDestroyKey, Level: LevelKeyDestroyed, Verify: VerifyNone}}
	if plan.Resume.Recipe == keyRecipe {
		w.seed = plan.Resume.Markers
	}
	unplanted, err := w.useOldKey(ctx)
	if err == nil {
		w.begin(StepErasing, 0, 0)
		err = w.Lock.Destroy(ctx)
	}
	if err != nil {
		return Proof{}, err
	}
	var unchecked string
	switch err := w.useNewKey(ctx); {
	case err == nil && unplanted != nil:
		unchecked = fmt.Sprintf("no markers could be written under the old key (%v)", unplanted)
	case err == nil:
	case ctx.Err() != nil, errors.Is(err, ErrNotVerified), errors.Is(err, discovery.ErrInUse):
		return Proof{}, err
	// The disk is to blame if it is out of reach, or has already refused the markers.
	case errors.Is(err, ErrNoAnswer), unplanted != nil && !errors.Is(unplanted, ErrNoAnswer):
		w.report.Verify, w.report.BytesVerified = VerifyNone, 0
		unchecked = fmt.Sprintf("nothing could be read back under a new key (%v)", err)
	default:
		return Proof{}, err
	}
	return Proof{report: w.report, identity: order.Volume, remains: w.Remains, unchecked: discovery.Printable(unchecked)}, nil
}

type keyWipe struct {
	*job
	KeyOrder
	// seed is set once markers have been planted, by this process or an earlier one.
	seed   string
	report Report
}

// useOldKey also says why there are no markers, if the disk is to blame for that.
func (w *keyWipe) useOldKey(ctx context.Context) (unplanted, err error) {
	v, unplanted := w.Lock.Open(ctx)
	if errors.Is(unplanted, discovery.ErrInUse) || errors.Is(unplanted, discovery.ErrOtherVolume) {
		return nil, unplanted
	}
	if unplanted != nil {
		if w.seed != "" {
			unplanted = nil
		}
		return unplanted, errors.Join(context.Cause(ctx), w.Begin())
	}
	defer func() { _ = v.Close() }() // the markers were synced and read back
	if err := w.Begin(); err != nil {
		return nil, err
	}
	if w.Overwrite {
		if err := w.overwrite(ctx, v); err != nil {
			return nil, err
		}
	}
	w.begin(StepErasing, 0, 0)
	m, unplanted := medium.OfDevice(v.Fd())
	w.seed = rand.Text()
	if unplanted == nil {
		// What the tenant left in the page cache must not land on a marker. Its labels go
		// too, or udev would activate its RAID at the close, and that would keep the key in use.
		unplanted = errors.Join(m.Flush(), m.Write(ctx, m.Labels().All(), medium.Pattern{}), newMarkers(m, w.seed).plant(ctx))
	}
	if unplanted != nil {
		w.seed = ""
	} else if w.plan.Save != nil {
		err = w.plan.Save(Checkpoint{Recipe: keyRecipe, Markers: w.seed})
	}
	return unplanted, errors.Join(err, context.Cause(ctx))
}

// overwrite leaves Remains standing if the disk fails, since the key has to go in any case.
func (w *keyWipe) overwrite(ctx context.Context, v *discovery.Opened) error {
	plan := w.plan
	plan.Settings, plan.External = Settings{}, nil
	proof, err := Wipe(ctx, v, plan)
	if err == nil {
		w.Remains, w.report.BytesWiped, w.report.Method = proof.remains, proof.report.BytesWiped, methodlist.Join(proof.report.Method, methodDestroyKey)
	} else if ctx.Err() != nil || errors.As(err, new(*saveError)) || errors.Is(err, discovery.ErrInUse) {
		return err
	}
	return nil
}

func (w *keyWipe) useNewKey(ctx context.Context) error {
	if err := w.Lock.Renew(ctx); err != nil {
		return err
	}
	v, err := w.Lock.Open(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = v.Close() }() // the labels were synced and read back
	m, err := medium.OfDevice(v.Fd())
	if err != nil {
		return err
	}
	if w.seed != "" {
		w.step(StepVerifying)
		planted := newMarkers(m, w.seed)
		if err := planted.expectGone(ctx); err != nil {
			return err
		}
		w.report.Verify, w.report.BytesVerified = VerifySampled, planted.spans.Bytes()
	}
	// Noise can look like a partition table, and kubelet formats only what looks blank.
	labels, err := Wipe(ctx, v, Plan{Settings: Settings{Method: MethodSignatures}})
	if err != nil {
		return err
	}
	w.report.BytesWiped += labels.report.BytesWiped
	return w.Lock.Commit()
}
