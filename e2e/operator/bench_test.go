package operator

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/diskwarden/diskwarden/e2e/internal/cluster"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

const disksPerNode = 10

// fleet copies objects that the agent and Kubernetes wrote, so that each has its full weight.
// Half of its PVs are Bound, each to the claim of a pod, and it has a record for every PV.
type fleet struct {
	cluster *cluster.Cluster
	// class is also the namespace.
	class       string
	free, bound *corev1.PersistentVolume
	claim       *corev1.PersistentVolumeClaim
	pod         *corev1.Pod
	record      json.RawMessage
	nodes       int
}

func newFleet(b *testing.B) *fleet {
	c := cluster.Start(b)
	lab.InstallCRD(b, c)
	n := lab.NewNode(b, lab.On(c), lab.WaitForFirstConsumer)
	for _, entry := range []string{"free", "bound", "retired"} {
		n.Disk(entry)
	}
	n.Start()
	free, bound, retired := settled(n.WaitOffered("free")), n.WaitOffered("bound"), settled(n.WaitOffered("retired"))
	claim := bound.Bind()
	waitState(bound, "Bound")
	newShell(b, c.Config).ok("retire --yes " + retired.Name)
	var records struct{ Items []json.RawMessage }
	n.Until("the record is stored", func() bool {
		scope.Must(b, json.Unmarshal([]byte(c.Kubectl(b, "get", "--raw", "/apis/diskwarden.io/v1/diskrecords")), &records))
		return len(records.Items) == 1
	})
	n.Stop()
	n.Claim(lab.Named("pending"), asksFor("1Pi")).Consume()
	c.StopControllers()
	return &fleet{cluster: c, class: n.Name, free: free.Get(), bound: bound.Get(), claim: claim.Get(), pod: claim.Consume(), record: records.Items[0]}
}

func rename(kind *metav1.TypeMeta, meta *metav1.ObjectMeta, kindName, name string) {
	kind.APIVersion, kind.Kind, meta.Name, meta.UID, meta.ResourceVersion = "v1", kindName, name, uuid.NewUUID(), ""
}

func (f *fleet) growTo(b *testing.B, volumes int) {
	objects := map[string]any{}
	for ; f.nodes < volumes/disksPerNode; f.nodes++ {
		node := &corev1.Node{}
		rename(&node.TypeMeta, &node.ObjectMeta, "Node", fmt.Sprintf("fleet-%04d", f.nodes))
		node.Labels = map[string]string{corev1.LabelHostname: node.Name}
		objects["minions/"+node.Name] = node
		for d := range disksPerNode {
			f.addVolume(objects, node.Name, f.nodes*disksPerNode+d)
			f.addRecord(b, objects, f.nodes*disksPerNode+d)
		}
	}
	f.cluster.Plant(b, objects)
}

func (f *fleet) addVolume(objects map[string]any, node string, i int) {
	pv := []*corev1.PersistentVolume{f.free, f.bound}[i%2].DeepCopy()
	rename(&pv.TypeMeta, &pv.ObjectMeta, "PersistentVolume", fmt.Sprintf("local-pv-%08d", i))
	pv.Spec.Local.Path = fmt.Sprintf("/mnt/disks/nvme-%d", i%disksPerNode)
	pv.Spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions[0].Values = []string{node}
	pv.Labels["diskwarden.io/node"], pv.Annotations["diskwarden.io/node-name"] = node, node
	pv.Annotations["diskwarden.io/disks"] = fmt.Sprintf(
		`[{"id":"eui:%016x","model":"EXAMPLE NVME 3840GB","serial":"S%012[1]d","size":3840755982336,"transport":"nvme","slot":"PCI slot %d (0000:5e:00.0)",`+
			`"firmware":"1.2.3","vitals":{"readAt":"2030-01-01T00:00:00Z","wearsOut":"2090-01-01T00:00:00Z",`+
			`"drives":[{"powerOnHours":12345,"wearPercent":7,"sparePercent":100,"bytesWritten":123456789012345,"counters":{"uncorrectable":0}}]}}]`, i, i%disksPerNode)
	objects["persistentvolumes/"+pv.Name] = pv
	if pv.Spec.ClaimRef == nil {
		return
	}
	claim, pod := f.claim.DeepCopy(), f.pod.DeepCopy()
	rename(&claim.TypeMeta, &claim.ObjectMeta, "PersistentVolumeClaim", fmt.Sprint("data-db-", i))
	rename(&pod.TypeMeta, &pod.ObjectMeta, "Pod", fmt.Sprint("db-", i))
	claim.Spec.VolumeName, pv.Spec.ClaimRef.Name, pv.Spec.ClaimRef.UID = pv.Name, claim.Name, claim.UID
	pod.Spec.NodeName, pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName = node, claim.Name
	pod.Labels = map[string]string{"app": fmt.Sprint("db-", i/(3*disksPerNode), "-", i%disksPerNode)}
	pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
		{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels}},
	}}}
	objects["persistentvolumeclaims/"+f.class+"/"+claim.Name], objects["pods/"+f.class+"/"+pod.Name] = claim, pod
}

func (f *fleet) addRecord(b *testing.B, objects map[string]any, i int) {
	var record struct {
		metav1.TypeMeta
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     map[string]any    `json:"spec"`
	}
	scope.Must(b, json.Unmarshal(f.record, &record))
	record.Metadata.Name, record.Metadata.UID, record.Metadata.ResourceVersion = string(uuid.NewUUID()), uuid.NewUUID(), ""
	record.Spec["leftAt"] = time.Date(2020, 1, 1, 0, i, 0, 0, time.UTC)
	record.Spec["disks"] = []map[string]any{{"id": fmt.Sprintf("eui:f%015x", i), "model": "EXAMPLE NVME 3840GB", "serial": fmt.Sprintf("R%012d", i), "sizeBytes": 3840755982336}}
	objects["diskwarden.io/diskrecords/"+record.Metadata.Name] = record
}

var peakMemory = regexp.MustCompile(`VmHWM:\s+(\d+)`)

// measure samples the peak, since that of rusage starts from the size of the parent.
func measure(b *testing.B, cmd *exec.Cmd) (lines int, cpu time.Duration, peakKiB int) {
	var out, errOut bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &errOut
	scope.Must(b, cmd.Start())
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid)) // it may just have ended
		if match := peakMemory.FindSubmatch(status); match != nil {
			peakKiB, _ = strconv.Atoi(string(match[1]))
		}
		select {
		case <-time.After(5 * time.Millisecond):
		case err := <-ended:
			if err != nil {
				b.Fatalf("%v: %s", err, &errOut)
			}
			return bytes.Count(out.Bytes(), []byte("\n")), cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(), peakKiB
		}
	}
}

// BenchmarkPluginGrowth measures the whole process of each command, at a usual size and at ten times that.
func BenchmarkPluginGrowth(b *testing.B) {
	f, program := newFleet(b), filepath.Join(programs(b), "kubectl-diskwarden")
	for _, volumes := range []int{1000, 10000} {
		f.growTo(b, volumes)
		for _, run := range []struct {
			name, args string
			// atLeast is how many lines show that it saw the fleet.
			atLeast int
		}{
			{"list", "list", volumes},
			{"list-json", "list -o json", volumes},
			{"list-yaml", "list -o yaml", volumes},
			{"list-node", "list --node=fleet-0050", disksPerNode},
			{"summary", "summary", volumes / disksPerNode},
			{"describe", "describe local-pv-00000001", 10},
			{"describe-claim", "describe pvc/" + f.class + "/pending", 10},
			{"records", "records", volumes},
			{"records-json", "records -o json", volumes},
			{"records-yaml", "records -o yaml", volumes},
			{"records-csv", "records -o csv", volumes},
			{"records-certificate", "records --outcome=Wiped -o certificate", volumes},
			{"prune-dry", "records --prune --older-than=1h --dry-run", volumes},
			{"cordon-dry", "cordon --dry-run --class=" + f.class, volumes},
			{"pause-dry", "pause --all --dry-run", 1},
			{"resume-dry", "resume --all --dry-run", 1},
			{"replace-dry", "replace local-pv-00000001 --force --dry-run", 5},
		} {
			b.Run(fmt.Sprintf("%s/%d", run.name, volumes), func(b *testing.B) {
				var total time.Duration
				var highest int
				for b.Loop() {
					lines, cpu, peak := measure(b, exec.Command(program, append(strings.Fields(run.args), "--kubeconfig="+f.cluster.Kubeconfig)...))
					if lines < run.atLeast {
						b.Fatalf("%d lines, want %d or more", lines, run.atLeast)
					}
					total, highest = total+cpu, max(highest, peak)
				}
				b.ReportMetric(total.Seconds()/float64(b.N), "cpu-s/op")
				b.ReportMetric(float64(highest)/1024, "peak-MiB")
			})
		}
	}
}
