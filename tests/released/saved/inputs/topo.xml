<system version="1">
  <cpu numaid="0">
    <pci busid="0000:01:00.0" class="0x060400">
      <pci busid="0000:02:00.0" device="0x2330" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="0" sm="90"><nvlink target="0000:c4:00.0" count="18" tclass="0x068000"/></gpu>
      </pci>
      <pci busid="0000:03:00.0" device="0x2330" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="1" sm="90"><nvlink target="0000:c4:00.0" count="18" tclass="0x068000"/></gpu>
      </pci>
      <pci busid="0000:04:00.0"><nic><net name="mlx5_0" speed="400000" gdr="1"/></nic></pci>
    </pci>
    <nic><net name="eth0" speed="10000" gdr="0"/></nic>
  </cpu>
</system>
