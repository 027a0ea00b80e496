package deploy_test

import (
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/cluster"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// The default class has a fixed name, so this needs a cluster of its own.
func TestAFirstInstallEndsWithAClaimThatBinds(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, lab.On(cluster.Start(t)))
	r := &release{n, t, n.Name + "-diskwarden"}
	installDefaults := func() {
		n.Cluster.Helm(t, append([]string{"upgrade", "--install", n.Name, chart(t), "--namespace", n.Name}, valuesFlags(t, nowhere)...)...)
	}
	installDefaults()
	r.adoptConfig()
	classes := read(t, n.ConfigDir+"/storageClassMap")
	want(t, "the class has a cleaner or a selector", strings.Contains(classes, "blockCleanerCommand") || strings.Contains(classes, "devices"), false)
	// This stands for the pod's mount.
	n.Configure("storageClassMap", strings.Replace(classes, "mountDir: /mnt/fast-disks", "mountDir: "+n.Dir, 1))
	n.Disk("a")
	n.Start()
	claim := n.Claim(func(claim *corev1.PersistentVolumeClaim) {
		claim.Spec.StorageClassName, claim.Spec.VolumeMode = new("fast-disks"), nil
	})
	claim.Consume()
	n.Until("the claim is bound", claim.Bound)
	want(t, "its path", n.Cluster.Kubectl(t, "get", "pv", "-o", "jsonpath={.items[*].spec.local.path}"), "/mnt/fast-disks/a")

	installDefaults()
	n.Cluster.Kubectl(t, "get", "storageclass", "fast-disks")

	n.Stop()
	n.Cluster.Helm(t, "uninstall", n.Name, "--namespace", n.Name)
	n.Cluster.Apply(t, `{"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "fast-disks"}, "provisioner": "a/b", "reclaimPolicy": "Retain"}`)
	installDefaults()
	want(t, "the policy of an admin's own class", n.Cluster.Kubectl(t, "get", "storageclass", "fast-disks", "-o", "jsonpath={.reclaimPolicy}"), "Retain")
}

func TestAReleaseOfUpstreamsKeepsItsDefaultClass(t *testing.T) {
	t.Parallel()
	const upstream = "nameOverride: local-static-provisioner\n"
	for values, wanted := range map[string]string{
		"{}":     "class true, shred false",
		upstream: "class false, shred true",
		upstream + "classes: [{name: fast-disks, hostDir: /a}]":                     "class false, shred false",
		upstream + "classes: [{name: fast-disks, hostDir: /a, storageClass: true}]": "class true, shred false",
	} {
		rendered := render(t, values)
		want(t, values, fmt.Sprintf("class %t, shred %t", strings.Contains(rendered, "kind: StorageClass"), strings.Contains(rendered, "shred.sh")), wanted)
	}
}

// The test does the part of each live node's kubelet.
func TestAnUpgradeRollsPastADeadNodeOfThree(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t)
	for _, node := range []string{"dead", "first", "second"} {
		lab.RegisterNode(t, c, node)
	}
	pods := c.Client.CoreV1().Pods("default")
	kubelets := func(image string) (running int) {
		list, err := pods.List(t.Context(), metav1.ListOptions{LabelSelector: "diskwarden.io/component=agent"})
		scope.Must(t, err)
		for _, pod := range list.Items {
			switch {
			case pod.Spec.NodeName == "" || pod.Spec.NodeName == "dead":
			case pod.DeletionTimestamp != nil:
				_ = pods.Delete(t.Context(), pod.Name, *metav1.NewDeleteOptions(0)) // the next round tries again
			case pod.Status.Phase != corev1.PodRunning:
				pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
				_, _ = pods.UpdateStatus(t.Context(), &pod, metav1.UpdateOptions{})
			case pod.Spec.Containers[0].Image == image:
				running++
			}
		}
		return running
	}
	for _, image := range []string{"localhost/old", "localhost/new"} {
		c.Helm(t, "upgrade", "--install", "r", chart(t), "--namespace=default", "--set=nodeCleanup.replicas=0,image="+image)
		scope.Until(t, "both live nodes run "+image, func() bool { return kubelets(image) == 2 })
	}
}

func TestAnAgentKnowsItsAddressAndNamesThePortForCopies(t *testing.T) {
	t.Parallel()
	agent := pick[appsv1.DaemonSet](t, render(t, "{}"), "kind: DaemonSet").Spec.Template.Spec.Containers[0]
	var source string
	for _, variable := range agent.Env {
		if variable.Name == "MY_POD_IP" {
			source = variable.ValueFrom.FieldRef.FieldPath
		}
	}
	want(t, "MY_POD_IP", source, "status.podIP")
	want(t, "the second port", agent.Ports[1], corev1.ContainerPort{Name: "copy", ContainerPort: 8479})
}
