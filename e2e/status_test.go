package e2e_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/internal/proxy"
)

func TestNewPVIsMadeWithTheCommandForItsOwnName(t *testing.T) {
	for name, taken := range map[string]bool{"under upstream's name": false, "when another PV has that name": true} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			n.Disk("a").Fill()
			usual := upstreamPV(n, "a", n.Name, olderUID).Name
			if taken {
				n.Cluster.Apply(t, fmt.Sprintf(`{"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": %q},
					"spec": {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/nowhere"}}}`, usual))
			}
			n.Start()
			pv := n.WaitTainted("a", "HoldsData")
			pv.WaitSettled()
			wantEqual(t, "whether it has another name", pv.Name != usual, taken)
			wantEqual(t, "whether its status has its command", strings.Contains(pv.Status(), "run kubectl diskwarden approve wipe "+pv.Name+","), true)
			wantEqual(t, "creations with that very status", n.Proxy.Count(proxy.On(http.MethodPost, pvs).Containing(pv.Status())), 1)
		})
	}
}
