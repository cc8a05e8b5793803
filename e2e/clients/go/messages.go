package main

import (
	"time"

	rmq "github.com/apache/rocketmq-clients/golang/v5"
)

type filter struct {
	Type       string `json:"type"`
	Expression string `json:"expression"`
}

func (f filter) on(topic string) map[string]*rmq.FilterExpression {
	kind := rmq.TAG
	if f.Type == "sql" {
		kind = rmq.SQL92
	}
	return map[string]*rmq.FilterExpression{topic: rmq.NewFilterExpressionWithType(f.Expression, kind)}
}

type outgoing struct {
	Topic        string            `json:"topic"`
	Body         []byte            `json:"body"`
	Tag          *string           `json:"tag"`
	Keys         []string          `json:"keys"`
	Properties   map[string]string `json:"properties"`
	MessageGroup *string           `json:"message_group"`
	DeliverAtMs  *int64            `json:"deliver_at_ms"`
}

func (o *outgoing) build() *rmq.Message {
	message := &rmq.Message{Topic: o.Topic, Body: o.Body, Tag: o.Tag}
	message.SetKeys(o.Keys...)
	for key, value := range o.Properties {
		message.AddProperty(key, value)
	}
	if o.MessageGroup != nil {
		message.SetMessageGroup(*o.MessageGroup)
	}
	if o.DeliverAtMs != nil {
		message.SetDelayTimestamp(time.UnixMilli(*o.DeliverAtMs))
	}
	return message
}

// describe cannot give `corrupted`, which the client keeps to itself.
func describe(view *rmq.MessageView) object {
	// Go writes a nil slice or map as null.
	properties := view.GetProperties()
	if properties == nil {
		properties = map[string]string{}
	}
	message := object{
		"message_id":    view.GetMessageId(),
		"topic":         view.GetTopic(),
		"body":          append([]byte{}, view.GetBody()...),
		"tag":           view.GetTag(),
		"keys":          append([]string{}, view.GetKeys()...),
		"properties":    properties,
		"message_group": view.GetMessageGroup(),
		"attempt":       view.GetDeliveryAttempt(),
	}
	if at := view.GetDeliveryTimestamp(); at != nil {
		message["deliver_at_ms"] = at.UnixMilli()
	}
	return message
}
