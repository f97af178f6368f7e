name: join
limits: { deadline: 2s }
steps:
  names:
    for_each: input.orders
    value: "{{ (input.customers | selectattr('id', 'eq', item.customer) | first).name }}"
