import {path, send} from './api.js';
import {area, field, openDialog} from './dialog.js';
import {parseTable} from './parse.js';

export const defaultExchange = 'amq.default';

const persistent = 2;

// Publishes a test message to an exchange, or to a queue or a stream by its name.
export function publishDialog(vhost, {exchange = defaultExchange, queue}) {
  openDialog({
    title: `Publish to ${queue ?? exchange}`, action: 'Publish',
    fields: [
      queue === undefined && field('routingKey', 'Routing key'),
      area('payload', 'Body', {rows: 5}),
      area('headers', 'Headers', {placeholder: 'x-stream-keys = order_42\namount = 120', hint: 'One name = value to a line. 120 is a number, and "120" is text.'}),
      field('id', 'Message id'),
      field('contentType', 'Content type', {placeholder: 'application/json'}),
    ],
    async submit({routingKey = queue, payload, headers, id, contentType}) {
      const properties = {
        delivery_mode: persistent, message_id: id || undefined, content_type: contentType || undefined,
        headers: headers.trim() ? parseTable('Headers', headers) : undefined,
      };
      const {routed} = await send('POST', path('exchanges', vhost, exchange, 'publish'), {routing_key: routingKey, payload, properties});
      if (!routed) throw new Error('No queue or stream took the message, so it was dropped.');
      return `Published to ${queue ?? exchange}.`;
    },
  });
}
