//go:build vm

package vm_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/guest"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proc"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

const copyValues = agentValues + `
classes:
  - {name: mounted, hostDir: /mnt/mounted}
  - {name: formatted, fsType: ext4, devices: [{byID: ["*FORMATTED*"]}]}
  - {name: encrypted, fsType: ext4, devices: [{byID: ["*ENCRYPTED*"]}], prepare: {encrypt: true}}
`

// loneDatabase is SQLite, from the guest's own packages, which commits one row after another.
// Each row that it has committed is then noted on the node, outside its volume.
const loneDatabase = tenantSet + `
          command: [sh, -ec]
          args:
            - |
              trap exit TERM
              sqlite3 /data/db 'pragma journal_mode = wal; create table if not exists rows (token text primary key, filler blob)'
              while :; do
                read token </proc/sys/kernel/random/uuid
                sqlite3 -cmd '.timeout 60000' /data/db "pragma synchronous = full; insert into rows values ('$token', randomblob(2000))"
                echo $token >>/committed/%[1]s
                sleep 0.2
              done
          env: [{name: PATH, value: "/bin:/usr/bin"}]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: committed, mountPath: /committed}
            - {name: usr, mountPath: /usr, readOnly: true}
            - {name: usr, mountPath: /lib, subPath: lib, readOnly: true}
            - {name: usr, mountPath: /lib64, subPath: lib64, readOnly: true}
      volumes: [{name: usr, hostPath: {path: /usr}}, {name: committed, hostPath: {path: /mnt/committed}}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {storageClassName: %[1]s, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
`

// A lone database that is writing moves off a disk with a SMART warning, under a real kubelet.
func TestCopyKeepsEveryCommittedRow(t *testing.T) {
	t.Parallel()
	classes := []string{"mounted", "formatted", "encrypted"}
	// The old disk is the smaller, so the database starts on it.
	old, spare := map[string]*guest.Disk{}, map[string]*guest.Disk{}
	var disks []*guest.Disk
	for _, class := range classes {
		old[class], spare[class] = guest.NVMe(strings.ToUpper(class)+"1"), guest.NVMe(strings.ToUpper(class)+"2")
		old[class].Size, spare[class].Size = 32*disk.MiB, 40*disk.MiB
		disks = append(disks, old[class], spare[class])
	}
	n := joinedNode(t, copyValues, disks...)
	n.Run(t, fmt.Sprintf(`mkdir -p /mnt/committed /mnt/mounted/a /mnt/mounted/b
		mkfs.ext4 -q %[1]s; mount %[1]s /mnt/mounted/a; mkfs.ext4 -q %[2]s; mount %[2]s /mnt/mounted/b`, old["mounted"].Path(), spare["mounted"].Path()))
	n.install(t)
	for _, class := range classes {
		t.Run(class, func(t *testing.T) { n.copiesDatabase(t, class, old[class], spare[class]) })
	}
}

func (n *storageNode) copiesDatabase(t *testing.T, class string, old, spare *guest.Disk) {
	inState := func(state string) func(*corev1.PersistentVolume) bool {
		return func(pv *corev1.PersistentVolume) bool { return pv.Labels["diskwarden.io/state"] == state }
	}
	commitsMore := func() {
		count := func() int {
			lines, err := strconv.Atoi(n.Run(t, "cd /mnt/committed; touch "+class+"; wc -l <"+class))
			scope.Must(t, err)
			return lines
		}
		before := count()
		scope.Within(t, guest.Patience, "the database commits", func() bool { return count() >= before+5 })
	}
	lab.NewClass(t, class, "", lab.On(n.Cluster), lab.WaitForFirstConsumer)
	n.volume(t, old, "is offered", inState("Offered"))
	n.volume(t, spare, "is offered", inState("Offered"))
	n.Cluster.Apply(t, fmt.Sprintf(loneDatabase, class))
	defer n.Cluster.Kubectl(t, "delete", "statefulset", class, "--wait=false")
	commitsMore()

	n.CriticalWarning(t, old, guest.ReliabilityDegraded)
	source := n.volume(t, old, "is predicted to fail", func(pv *corev1.PersistentVolume) bool {
		return pv.Status.Phase == corev1.VolumeBound && pv.Annotations["diskwarden.io/failure"] == "Predicted"
	})
	t.Log(proc.Run(t, lab.PluginBinary(t), "replace", source.Name, "--copy", "--yes", "--kubeconfig="+n.Cluster.Kubeconfig, "--patience="+guest.Patience.String()))
	if claim := n.volume(t, spare, "is Bound", inState("Bound")).Spec.ClaimRef.Name; claim != "data-"+class+"-0" {
		t.Errorf("the spare has the claim %s", claim)
	}
	n.volume(t, old, "is kept", inState("Retained"))
	commitsMore()

	// The notes are read first, so each of them is older than the query.
	got := n.Cluster.Kubectl(t, "exec", class+"-0", "--", "sh", "-ec", `sort /committed/`+class+` >/tmp/committed
		sqlite3 -cmd '.timeout 60000' /data/db 'select token from rows' | sort >/tmp/rows
		comm -23 /tmp/committed /tmp/rows | wc -l; sqlite3 -cmd '.timeout 60000' /data/db 'pragma integrity_check'`)
	if got != "0\nok" {
		t.Errorf("the count of committed rows that are missing, and the check of the database, are %q", got)
	}
}
