package plugin

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/kube"
)

// pause names a pause over the disk. One that cannot be read is left to the
// agent, which holds the wipe.
func (r *replacement) pause(ctx context.Context) string {
	for _, t := range r.volumes {
		for kind, name := range map[kube.Kind]string{kube.NodeKind: t.Node, kube.ClassKind: t.Class} {
			annotations, _ := r.api.Annotations(ctx, kind, name)
			if reason, paused := annotations[pvmeta.AnnPause]; paused && t.pv != nil {
				return fmt.Sprintf("the %s %s is paused (%s)", kind, name, reason)
			}
		}
	}
	return ""
}

// errBraked means that someone has stepped in since the replacement was agreed to.
var errBraked = errors.New("the replacement stops here")

// braked fails under a pause, or if another run has asked to keep the data since this one began.
func (r *replacement) braked(ctx context.Context) error {
	if pause := r.pause(ctx); pause != "" {
		return fmt.Errorf("%w, as %s", errBraked, pause)
	}
	for _, t := range r.atStart {
		if t.pv == nil || r.request.KeepData {
			continue
		}
		pv, err := r.api.PV(ctx, t.Name)
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("%w, as the PV %s cannot be read: %w", errBraked, t.Name, err)
		} else if err == nil && pv.UID == t.UID && keptSince(t.pv, pv) {
			return fmt.Errorf("%w, as someone has run it with --keep-data meanwhile", errBraked)
		}
	}
	return nil
}
