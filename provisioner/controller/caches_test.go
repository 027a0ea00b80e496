package controller

import (
	"context"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// pagedPVs has three pages of one PV, and like a server's cache sends no pages for a version.
type pagedPVs struct{ t *testing.T }

func (p pagedPVs) List(_ context.Context, o metav1.ListOptions) (*corev1.PersistentVolumeList, error) {
	if o.Limit == 0 || o.ResourceVersion != "" || o.LabelSelector != "ours" {
		p.t.Errorf("the request is not for a page of our PVs: %+v", o)
	}
	page, _ := strconv.Atoi(o.Continue)
	list := &corev1.PersistentVolumeList{Items: []corev1.PersistentVolume{{ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(page)}}}}
	if list.ResourceVersion = "7"; page < 2 {
		list.Continue = strconv.Itoa(page + 1)
	}
	return list, nil
}

func (pagedPVs) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return watch.NewEmptyWatch(), nil
}

func TestTheCachesListIsReadInPagesAndHoldsNoWholePV(t *testing.T) {
	listed, err := slimSource(pagedPVs{t}, "ours", (&controller{}).slim).ListWithContext(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
	list, ok := listed.(*internalversion.List)
	if err != nil || !ok || len(list.Items) != 3 || list.ResourceVersion != "7" {
		t.Fatalf("got %+v and %v", listed, err)
	}
	for i, item := range list.Items {
		if v, ok := item.(*volume); !ok || v.Name != strconv.Itoa(i) || v.troubled != nil {
			t.Errorf("item %d is %+v", i, item)
		}
	}
}
