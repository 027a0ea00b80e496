package agent

import (
	"context"
	"fmt"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// adopt finds the node's PVs that the watch cannot see, since they lack our
// label. The first start on a Node searches the cluster; later ones only ask
// for the names that upstream would have given, had it run in between.
func (a *agent) adopt(ctx context.Context) error {
	if _, searched := a.node.Load().Annotations[marks.AnnSearched]; !searched {
		return a.reconciler.Search(ctx)
	}
	for path, place := range a.reconciler.View().Places {
		if place.Class == nil || len(a.reconciler.PVs.At(path)) > 0 {
			continue
		}
		if err := kube.Insist(ctx, func() error {
			_, err := a.reconciler.Read(ctx, marks.Name(place.Name, a.NodeName, place.Class.Name))
			return err
		}); err != nil {
			return fmt.Errorf("cannot look for PVs to adopt: %w", err)
		}
	}
	return nil
}

// allAdopted holds once the watch will find every PV that the search found.
func (a *agent) allAdopted() bool {
	for _, known := range a.reconciler.PVs.All() {
		if known.PV.Labels[marks.LabelNode] == "" {
			return false
		}
	}
	return true
}
